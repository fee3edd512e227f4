#include "support/command.hpp"

using namespace overspill::test;

namespace {
const std::string kResNet =
    "overspill plan --model resnet18 --input-shape 64x64x3 --batch-size 64 ";
}

TEST_CASE("plan needs neither data nor a card, and auto says why it takes the CPU") {
  const Scratch folder;
  const std::string question =
      "overspill plan --model dgcnn-seg --input-shape 4096x9 --json "
      "--device-memory '0.5 GiB' --host-memory 16g";
  const Finished on_cpu = shell(folder, "CUDA_VISIBLE_DEVICES=-1 " + question);
  check_mentions(on_cpu.err, {"using the CPU, because"});
  for (const auto& plan : {on_cpu.json(), shell(folder, question + " --device cuda").json()}) {
    CHECK(plan["device_bytes"] <= 512 << 20);
    CHECK(plan["lower_bound_seconds"] <= plan["predicted_seconds"]);
    CHECK(plan["in_core_seconds"] <= plan["lower_bound_seconds"]);
  }
}

TEST_CASE("plan counts launches and kernel bytes, which tiles and recomputation add to") {
  const Scratch folder;
  const std::string question = kResNet + "--machine rtx2080 --json ";
  const auto whole = shell(folder, question).json();
  const auto tiled = shell(folder, question + "--tile 16").json();
  const auto recomputed =
      shell(folder, question + "--tile 16 --device-memory 192MiB --strategy recompute").json();
  REQUIRE(recomputed["recomputed_tasks"] > 0);
  CHECK(whole["launches"] >= whole["tasks"]);
  CHECK(whole["kernel_bytes"] > whole["in_core_bytes"]);
  for (const char* key : {"launches", "kernel_bytes"}) {
    CHECK(tiled[key] > whole[key]);
    CHECK(recomputed[key] > tiled[key]);
  }
}

TEST_CASE("plan says what becomes of each layer, and what limits the speed") {
  const Scratch folder;
  const std::string question = kResNet + "--machine rtx2080 --device-memory 128MiB ";
  const Finished slow = shell(folder, question + "--strategy offload --link-bandwidth 100MB");
  check_mentions(slow.out,
                 {"fits\n", "limited by the link", "RTX 2080, estimated", "layer1", "offloaded"});
  check_mentions(shell(folder, kResNet + "--machine h100").out, {"fits in core", "the kernels"});

  const auto plan = shell(folder, question + "--strategy offload --json").json();
  std::size_t offloaded = 0;
  for (const auto& layer : plan["layers"]) {
    offloaded += layer["offloaded_bytes"].get<std::size_t>();
    CHECK(layer["recomputed_bytes"] == 0);
  }
  CHECK(offloaded > 0);
  CHECK(offloaded <= plan["download_bytes"]);
}

TEST_CASE("a sweep runs from in core down to the least budget") {
  const auto plan = shell(Scratch(), kResNet + "--machine gtx1050ti --sweep --json").json();
  const auto& sweep = plan["sweep"];
  REQUIRE(sweep.size() >= 3);
  CHECK(sweep.front()["plan"]["predicted_seconds"] == plan["in_core_seconds"]);
  CHECK(sweep.back()["device_memory"] < 2 * plan["minimum_device_bytes"].get<std::size_t>());
  CHECK(sweep.back()["plan"]["predicted_seconds"] > plan["in_core_seconds"]);
  for (const auto& point : sweep) CHECK(point["plan"]["device_bytes"] <= point["device_memory"]);
}

TEST_CASE("a machine's file plans as the named card does, and a faulty one is refused") {
  const Scratch folder;
  const auto with = [&](const std::string& text) {
    write_file(folder / "card.json", text);
    return shell(folder, kResNet + "--machine card.json --json");
  };
  const std::string rest =
      R"("memory_gb_per_second": 94, "link_gb_per_second": 9.7, "memory_gib": 4})";
  CHECK(with("\xEF\xBB\xBF{\"tflops\": 1.5,\r\n" + rest).json()["predicted_seconds"] ==
        shell(folder, kResNet + "--machine gtx1050ti --json").json()["predicted_seconds"]);
  const double fp32 =
      with(R"({"tflops": 1.5, "tf32_tflops": 6, )" + rest).json()["predicted_seconds"];
  CHECK(shell(folder, kResNet + "--machine card.json --precision tf32 --json")
            .json()["predicted_seconds"] < 0.8 * fp32);
  check_mentions(with("{\"tflops\": 0, " + rest).err, {"card.json", "'tflops'"});
  check_mentions(with("{\"tflops\": 1,\n\n oops").err, {"card.json", "line 3"});
  const Finished unknown = shell(folder, kResNet + "--machine rtx9");
  CHECK(unknown.status == 2);
  check_mentions(unknown.err, {"rtx9", "rtx2080"});
}

TEST_CASE(
    "costs are measured and plans are made once, and change neither the tile nor the weights") {
  const Scratch folder;
  prepare_stripes(folder);
  const std::string flags =
      " --model convnet --data data --batch-size 32 --steps 2 --device-memory 4MiB --json "
      "--device " +
      test_device();
  const auto costs = [](const nlohmann::json& plan) { return plan["costs"].get<std::string>(); };
  const auto estimated =
      shell(folder, "overspill train --no-measure --out a" + flags).json()["plan"];
  check_mentions(costs(estimated), {"estimated"});
  CHECK_FALSE(std::filesystem::exists(folder / "cache"));

  const auto measured = shell(folder, "overspill train --out b" + flags).json()["plan"];
  check_mentions(costs(measured), {"measured"});
  CHECK(measured["tile"] == estimated["tile"]);
  CHECK((read_file(folder / "a/model.safetensors") == read_file(folder / "b/model.safetensors")));
  CHECK(shell(folder, "overspill plan" + flags).json()["predicted_seconds"] ==
        measured["predicted_seconds"]);

  CHECK_FALSE(std::filesystem::is_empty(folder / "cache/overspill/plans"));
  CHECK(shell(folder, "overspill train --out again" + flags).json()["plan"]["predicted_seconds"] ==
        measured["predicted_seconds"]);

  for (const auto& file : std::filesystem::recursive_directory_iterator(folder / "cache")) {
    if (file.is_regular_file()) write_file(file, "{\"version\": 1, \"dev");
  }
  check_mentions(costs(shell(folder, "overspill plan" + flags).json()), {"estimated"});
  check_mentions(costs(shell(folder, "overspill train --out c" + flags).json()["plan"]),
                 {"measured"});
  const std::string weights = read_file(folder / "a/model.safetensors");
  for (const std::string run : {"again", "c"})
    CHECK((read_file(folder / run / "model.safetensors") == weights));
}

TEST_CASE("plan prints the graph after a pass") {
  const Scratch folder;
  check_mentions(shell(folder, kResNet + "--print-graph model").out,
                 {"= convolution(", "parameter fc.weight"});
  check_mentions(shell(folder, kResNet + "--print-graph autodiff --json").json()["graph"],
                 {"conv2d_weight_gradient(", "gradient of %"});
  shell(folder, kResNet + "--print-graph fuse").check(2, {"no pass 'fuse'", "fusion"});
}
