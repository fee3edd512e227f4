#include "cuda_sim/card.hpp"
#include "devices/cuda_module.hpp"
#include "devices/selection.hpp"
#include "support/models.hpp"
#include "support/ranks.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

const std::string kTwoCards = "OVERSPILL_SIM_CARDS=2 ";
const std::string kTrainClouds =
    " train --model dgcnn-seg --data data --k 3 --batch-size 3 --lr 0.01 --no-measure ";

}  // namespace

TEST_CASE("collectives have no race in any legal order of the four streams") {
  for (const Subject& subject : {small_cnn(0.3), small_dgcnn(0.3)}) {
    TrainerOptions options{.batch_size = 5, .momentum = 0.9, .device = "cuda", .tile = 2};
    const Weights alone = train(subject.model, options, 2);
    for (unsigned seed = 0; seed < 8; ++seed) {
      const sim::InsertedCard card({.seed = seed});
      TrainerOptions own = options;
      own.ranks = thread_ranks(1)[0];
      if (seed % 2 == 1) own.device_memory = plan(subject.model, own).minimum_device_bytes;
      check_each_tensor(train(subject.model, own, 2), alone, 1e-4);
      CHECK(sim::log().collectives > 20);
    }
  }
}

TEST_CASE("NCCL's buffers come out of the budget, and without NCCL only ranks are refused") {
  const Model model = small_cnn(0).model;
  TrainerOptions options{.batch_size = 2, .device = "cuda"};
  const auto budget = [&](const sim::Card& inserted, bool has_ranks) {
    const sim::InsertedCard card(inserted);
    TrainerOptions own = options;
    if (has_ranks) own.ranks = thread_ranks(1)[0];
    return devices::select_device(own, devices::Purpose::train).device_budget;
  };
  CHECK(budget({.has_nccl = false}, false) - budget({}, true) == 24 << 20);
  check_refused<std::runtime_error>([&] { budget({.has_nccl = false}, true); },
                                    {"NCCL cannot be loaded"});
}

TEST_CASE("--device cuda:0,1 starts two ranks, which train as one does" *
          doctest::skip(lacks_mpirun())) {
  const Scratch folder;
  write_clouds(folder / "data");
  const auto run = [&](const std::string& device) {
    return shell(folder, kTwoCards + "overspill-cuda-sim" + kTrainClouds +
                             "--steps 2 --eval-every 0 --json --device " + device)
        .json();
  };
  const auto both = run("cuda:0,1");
  CHECK(both["plan"]["ranks"] == 2);
  CHECK(both["loss"].get<double>() ==
        doctest::Approx(run("cuda:1")["loss"].get<double>()).epsilon(1e-3));
}

TEST_CASE("ranks on one card, or with other NCCLs, are told so" * doctest::skip(lacks_mpirun())) {
  const Scratch folder;
  write_clouds(folder / "data");
  const std::string train = "overspill-cuda-sim" + kTrainClouds;
  shell(folder, kMpirun + "-n 2 " + train).check(2, {"ranks 0 and 1 are on the same card"});
  shell(folder,
        kTwoCards + kMpirun + "-n 1 " + train + ": -n 1 env OVERSPILL_SIM_NCCL=21805 " + train)
      .check(2, {"rank 1 has NCCL 2.18.5"});
}

TEST_CASE("doctor's all-reduce reaches every card from one thread") {
  const sim::InsertedCard card({.count = 3});
  const devices::NcclFacts facts = devices::load_cuda_module().examine_nccl({0, 1, 2});
  CHECK(facts.version.starts_with("2."));
  CHECK(facts.problem.empty());
  CHECK(sim::log().collectives == 3);
}

TEST_CASE("a rank that stops inside NCCL is named" * doctest::skip(lacks_mpirun())) {
  const Scratch folder;
  write_clouds(folder / "data");
  const std::string train =
      "overspill-cuda-sim" + kTrainClouds + "--steps 9999 --out run --rank-timeout 3";
  shell(folder, kTwoCards + kMpirun + "-n 1 " + train + " : -n 1 sh -c 'echo $$ >pid; exec " +
                    train +
                    "' & run=$!; while kill -0 $run && [ ! -s run/metrics.jsonl ]; do sleep 0.05; "
                    "done; kill -STOP $(cat pid); wait $run")
      .check(1, {"rank 1 has kept the others waiting"});
}
