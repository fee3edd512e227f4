// What users stored with each release, from tests/fixtures.
#include "support/command.hpp"

using namespace overspill::test;

namespace {

void unpack(const Scratch& folder, const std::string& fixture) {
  REQUIRE(shell(folder, "tar xzf \"$(dirname \"$(command -v overspill)\")/../share/" + fixture +
                            ".tar.gz\"")
              .status == 0);
}

void check_losses(const std::filesystem::path& log, const nlohmann::json& expected,
                  double tolerance) {
  const auto lines = read_json_lines(log);
  REQUIRE(lines.size() == expected.size());
  for (std::size_t i = 0; i < lines.size(); ++i)
    CHECK(lines[i]["loss"].get<double>() ==
          doctest::Approx(expected[i].get<double>()).epsilon(tolerance));
}

}  // namespace

TEST_CASE("a data set and a run of format version 1 open whole, and train on") {
  const Scratch folder;
  unpack(folder, "version1");
  const auto expected = nlohmann::json::parse(read_file(folder / "expected.json"));
  const auto facts = shell(folder, "overspill inspect data --json").json();
  for (const char* key : {"samples", "classes", "class_counts", "mean", "std"})
    CHECK(facts[key] == expected["data"][key]);
  CHECK(shell(folder, "overspill eval --run run --data data --json").json()["confusion"] ==
        expected["confusion"]);
  CHECK(shell(folder, "overspill train --resume --out run --data data --steps 8").status == 0);
  check_losses(folder / "run/metrics.jsonl", expected["losses"], 1e-3);
}

TEST_CASE("a model file of each format version trains as PyTorch trained its model") {
  for (const std::string fixture : {"version1", "model2", "model3"}) {
    CAPTURE(fixture);
    const Scratch folder;
    unpack(folder, fixture);
    const std::string flags =
        " --model exported/model.safetensors --data exported/train.h5 --tile 2 --device " +
        test_device();
    const auto least =
        shell(folder, "overspill plan --json" + flags).json()["minimum_device_bytes"];
    REQUIRE(shell(folder,
                  "overspill train --out imported --steps 3 --lr 0.1 --schedule constant "
                  "--no-measure --device-memory " +
                      least.dump() + flags)
                .status == 0);
    const auto expected = nlohmann::json::parse(read_file(folder / "exported/losses.json"));
    check_losses(folder / "imported/metrics.jsonl", expected, 1e-4);
  }
}

TEST_CASE("runs of both versions keep their class names and the class that they ignore") {
  // Each ignores the label 0, of the classes -1, 0, 1 and "caf\xe9". Version 1 took that for the
  // first class, and version 2 takes it for the second.
  for (const int version : {1, 2}) {
    const Scratch folder;
    unpack(folder, "labels" + std::to_string(version));
    const auto expected = nlohmann::json::parse(read_file(folder / "expected.json"));
    const auto scores = shell(folder, "overspill eval --run run --data data --json").json();
    CHECK(scores["class_accuracy"][version - 1].is_null());
    CHECK(scores["confusion"] == expected["confusion"]);
    for (const std::string steps : {"5", "6"}) {
      shell(
          folder,
          "overspill train --resume --out run --model run/model.safetensors --data data --steps " +
              steps)
          .check(0, {version == 1 ? "the class '-1'" : "the class '0'"});
    }
    check_losses(folder / "run/metrics.jsonl", expected["losses"], 1e-3);
    CHECK(shell(folder, "overspill inspect run --json").json()["problems"].empty());
  }
}

TEST_CASE("a checkpoint of version 2 keeps its loss scale, and trains on") {
  const Scratch folder;
  unpack(folder, "checkpoint2");  // Four steps in fp16, some of which overflowed.
  const auto expected = nlohmann::json::parse(read_file(folder / "expected.json"));
  CHECK(shell(folder,
              "overspill train --resume --out run --model run/model.safetensors --data data.h5 "
              "--steps 8")
            .status == 0);
  check_losses(folder / "run/metrics.jsonl", expected["losses"], 5e-3);
  CHECK(read_json_lines(folder / "run/metrics.jsonl").at(4)["loss_scale"] ==
        expected["loss_scale"]);
}

TEST_CASE("a run and a checkpoint of version 3 keep their slabs, and train on") {
  const Scratch folder;
  unpack(folder, "slabs3");  // Four steps in three slabs.
  CHECK(shell(folder,
              "overspill train --resume --out run --model run/model.safetensors --data data.h5 "
              "--steps 8 --json")
            .json()["plan"]["slabs"] == 3);
  check_losses(folder / "run/metrics.jsonl",
               nlohmann::json::parse(read_file(folder / "expected.json"))["losses"], 1e-3);
}

TEST_CASE("a run and a checkpoint of version 4 know their ranks, and train on with one") {
  const Scratch folder;
  unpack(folder, "ranks4");  // Four steps on two ranks.
  shell(folder,
        "overspill train --resume --out run --model run/model.safetensors --data data.h5 --steps 8")
      .check(0, {"the count of ranks was 2 and is 1 now"});
  check_losses(folder / "run/metrics.jsonl",
               nlohmann::json::parse(read_file(folder / "expected.json"))["losses"], 1e-3);
}

TEST_CASE("shards of version 2 keep their voxels' labels, and leave out the void") {
  const Scratch folder;
  unpack(folder, "shards2");  // Two volumes, of which the smaller is padded.
  const auto facts = shell(folder, "overspill inspect data --json").json();
  CHECK(facts["shape"] == nlohmann::json{2, 3, 4, 1});
  CHECK(facts["class_counts"]["train"] == nlohmann::json{18, 18});
}

TEST_CASE("a run of version 1 that diverged goes back to its healthy checkpoint") {
  const Scratch folder;
  unpack(folder, "version1");
  unpack(folder, "diverged1");  // The same run, four steps on at a rate of 1000.
  shell(folder, "overspill train --resume --out run --data data --steps 8 --lr 0.001")
      .check(0, {"goes back", "resuming after step 4"});
  check_losses(folder / "run/metrics.jsonl",
               nlohmann::json::parse(read_file(folder / "expected.json"))["losses"], 1e-3);
}
