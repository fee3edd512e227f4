// Real processes under mpirun, on the CPU.
#include "support/ranks.hpp"

#include "support/long_run.hpp"

using namespace overspill::test;

namespace {

const std::string kTrain =
    "overspill train --model dgcnn-seg --data data --k 3 --batch-size 5 --lr 0.01 --no-measure "
    "--device cpu ";

/// Rank 1 also gets the flags `second`, and leaves its process number in `pid`.
std::string two_ranks(const std::string& flags, const std::string& second = "") {
  return fmt::format("{0} -n 1 {1} {2} : -n 1 sh -c 'echo $$ >pid; exec {1} {2} {3}'", kMpirun,
                     kTrain, flags, second);
}

/// Carries out `action` once the run has a checkpoint.
Finished disturb(const Scratch& folder, const std::string& action) {
  return shell(folder, two_ranks("--out run --steps 9999 --checkpoint-every 1 --rank-timeout 3") +
                           " & run=$!; while kill -0 $run && [ ! -f run/model.safetensors ]; do "
                           "sleep 0.02; done; " +
                           action + "; wait $run");
}

void check_resumable(const Scratch& folder) {
  const std::size_t steps = read_json_lines(folder / "run/metrics.jsonl").size();
  shell(folder, fmt::format("overspill train --resume --out run --steps {}", steps + 1))
      .check(0, {"resuming after step", "the count of ranks was 2 and is 1 now"});
}

}  // namespace

TEST_SUITE_BEGIN("ranks" * doctest::skip(lacks_mpirun()));

TEST_CASE("two ranks train, evaluate and predict as one does, and resume bit for bit") {
  const LongRun run;
  const Scratch& folder = run.folder;
  const auto alone =
      shell(folder, kTrain + "--out alone --steps 4 --schedule constant --json").json();
  const auto both =
      shell(folder, two_ranks("--out unbroken --steps 4 --schedule constant --json", "--tile 1"))
          .json();
  CHECK(both["plan"]["ranks"] == 2);
  CHECK(both["loss"].get<double>() == doctest::Approx(alone["loss"].get<double>()).epsilon(2e-3));

  shell(folder, two_ranks("--out run --steps 2 --schedule constant", "--tile 1")).check(0, {});
  const Finished resumed =
      shell(folder, kMpirun + "-n 2 overspill train --resume --out run --steps 4");
  resumed.check(0, {"resuming after step 2"});
  CHECK(resumed.err.find("rounding") == std::string::npos);
  run.check_same_as_unbroken();

  const std::string scores = "overspill eval --run run --json --device ";
  CHECK(shell(folder, scores + "cpu,cpu,cpu").json()["confusion"] ==
        shell(folder, scores + "cpu").json()["confusion"]);
  const std::string predict =
      "overspill predict --run run --batch-size 4 --out {0}.h5 --ply {0} --device {0} && ";
  shell(folder, fmt::format(fmt::runtime(predict), "cpu") +
                    fmt::format(fmt::runtime(predict), "cpu,cpu") +
                    "diff -r cpu cpu,cpu && test -s cpu,cpu.h5")
      .check(0, {});
}

TEST_CASE("a profile of two ranks shows their collectives") {
  const Scratch folder;
  const auto profile = shell(folder,
                             "overspill profile --model convnet --input-shape 8x8x1 --batch-size 4 "
                             "--device cpu,cpu --out run --json")
                           .json();
  CHECK(profile["collective_seconds"] > 0);
  CHECK(profile["hidden_collective_fraction"] <= 1);
  check_mentions(read_file(folder / "run/trace.json"),
                 {"\"collectives\"", "all_reduce", "all_gather"});
}

TEST_CASE("ranks that disagree are refused before step 1") {
  const Scratch folder;
  write_clouds(folder / "data");
  write_clouds(folder / "other", 12, 7);
  shell(folder, two_ranks("--out run", "--lr 0.02"))
      .check(2, {"the ranks disagree", "'lr' is 0.02 on rank 1"});
  shell(folder, two_ranks("--out run", "--data other"))
      .check(2, {"the ranks disagree", "on rank 1"});
  shell(folder, two_ranks("--out run", "--k 4")).check(2, {"'k' is 4 on rank 1"});
  shell(folder, two_ranks("--out run", "--device-memory 1KiB"))
      .check(2, {"rank 1: --device-memory"});
  CHECK(!std::filesystem::exists(folder / "run/metrics.jsonl"));
}

TEST_CASE("a rank that is killed or hangs ends the run, is named, and leaves a whole checkpoint") {
  for (const std::string signal : {"KILL", "STOP"}) {
    const Scratch folder;
    write_clouds(folder / "data");
    const Finished ended = disturb(folder, "kill -" + signal + " $(cat pid)");
    CHECK(ended.status != 0);
    check_mentions(ended.out + ended.err,
                   {signal == "KILL" ? "rank 1" : "rank 1 has kept the others waiting"});
    check_resumable(folder);
  }
}

TEST_CASE("a signal to one rank stops all after the same step, with a checkpoint") {
  const Scratch folder;
  write_clouds(folder / "data");
  disturb(folder, "kill -TERM $(cat pid)").check(143, {"stopped by a signal"});
  check_resumable(folder);
}

TEST_CASE("a bad sample on one rank ends the run with its name, after a checkpoint") {
  const Scratch folder;
  Array data{"data", {10, 12, 3}, std::vector<double>(360, 0.5)};
  for (std::size_t i = 0; i < data.values.size(); ++i) data.values[i] = std::sin(i);
  data.values[9 * 36] = NAN;
  Array label{"label", {10, 12}, std::vector<double>(120, 0), Stored::int16};
  label.values[0] = 1;
  write_hdf5(folder / "data/train.h5", {data, label});
  shell(folder, two_ranks("--out run --no-shuffle --steps 4")).check(2, {"rank 1: ", "sample 9"});
  CHECK(std::filesystem::exists(folder / "run/checkpoint-00000001.safetensors"));
}

TEST_CASE("doctor tries MPI on two ranks") {
  const Scratch folder;
  const auto mpi = shell(folder, "overspill doctor --device cpu --json").json()["mpi"];
  CHECK(mpi["all_reduce"] == true);
  check_mentions(mpi["version"], {"MPI"});
}

TEST_SUITE_END();

TEST_CASE("several devices need mpirun, and a card takes one rank") {
  const Scratch folder;
  const std::string train = "$(command -v overspill) train --model convnet --data data --device ";
  shell(folder, "env PATH=/nowhere " + train + "cuda:0,1").check(2, {"no mpirun", "openmpi"});
  shell(folder, train + "cuda:0,0").check(2, {"cuda:0 is named twice"});
  shell(folder, train + "0,1").check(2, {"such as cuda:0,1"});
}
