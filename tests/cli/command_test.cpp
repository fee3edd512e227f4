#include "support/command.hpp"

#include <sstream>

using namespace overspill::test;

namespace {

struct Workplace {
  Scratch folder;
  std::string flags = " --model convnet --data data --batch_size 16 --device " + test_device();

  Workplace() { prepare_stripes(folder); }

  [[nodiscard]] Finished run(const std::string& command, const std::string& more) const {
    return shell(folder, "overspill " + command + flags + " " + more);
  }
  void check_fails(const std::string& more, int status,
                   std::initializer_list<std::string> phrases) const {
    const Finished result = run("train", "--out failed " + more);
    CHECK_MESSAGE(result.status == status, result.err);
    check_mentions(result.err, phrases);
    CHECK(result.out.empty());
    CHECK_FALSE(std::filesystem::exists(folder / "failed"));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Workplace, "train learns out of core and leaves a run") {
  const auto sizes = run("plan", "--tile 4 --json").json();
  const std::string settings = "--tile 4 --epochs 15 --lr 0.02 --json ";
  const std::string budget = "--device-memory " + sizes["minimum_device_bytes"].dump();
  const Finished finished = run("train", settings + budget + " --out tight");
  const auto result = finished.json();
  check_mentions(finished.err, {"30/30", "loss", "steps/s", "last batch, of 1"});
  CHECK(result["steps"] == 30);
  CHECK(result["step_seconds"] > 0);
  CHECK(result["eval"]["samples"] == 9);
  CHECK(result["eval"]["miou"] == 1);
  CHECK(result["plan"]["device_bytes"] <= sizes["minimum_device_bytes"]);
  CHECK(result["plan"]["host_bytes"] == run("plan", settings + budget).json()["host_bytes"]);
  CHECK(nlohmann::json::parse(read_file(folder / "tight/settings.json"))["version"] == 2);

  std::istringstream metrics(read_file(folder / "tight/metrics.jsonl"));
  nlohmann::json line;
  for (int step = 1; step <= 30; ++step) {
    metrics >> line;
    CHECK(line["step"] == step);
  }
  CHECK(line["epoch"] == 15);
  CHECK(line["loss"] == result["loss"]);

  CHECK(run("train", settings).json()["out"] == "runs/convnet-1");
  const std::string weights = read_file(folder / "tight/model.safetensors");
  CHECK((read_file(folder / "runs/convnet-1/model.safetensors") == weights));

  const Finished again = run("train", "--steps 1 --out tight");
  CHECK(again.status == 2);
  check_mentions(again.err, {"--overwrite"});
  CHECK((read_file(folder / "tight/model.safetensors") == weights));
  CHECK(run("train", "--steps 1 --out tight --overwrite --init tight/model.safetensors --json")
            .json()["step_seconds"]
            .is_null());
}

TEST_CASE_FIXTURE(Workplace,
                  "bad input has status 2 and a small budget 3, before anything is written") {
  check_fails("--device-memory 1.5MiB", 3,
              {"--device-memory", "least that works", "set by 'conv2d"});
  check_fails("--host-memory 1MiB", 3, {"--host-memory", "least"});
  check_fails("--device-memory lots", 2, {"--device-memory", "'lots'"});
  check_fails("--batch-size 0", 2, {"--batch-size", "'0'"});
  check_fails("--lr nan", 2, {"--lr"});
  check_fails("--optimizer lion", 2, {"--optimizer", "adamw"});
  check_fails("--model lenet", 2, {"--model", "lenet", "resnet18"});
  check_fails("--model dgcnn-cls", 2, {"data", "clouds", "8 x 8 x 1"});
  check_fails("--device tpu", 2, {"'tpu'"});
  check_fails("--data nowhere", 2, {"nowhere", "No such file"});
  check_fails("--init raw", 2, {"raw", "not a regular file"});
  check_fails("--classes 1", 2, {"images_train0.h5", "sample 1"});
  check_fails("--dropout 0.5", 2, {"--dropout"});
  check_fails("--epochs 1 --steps 1", 2, {"--epochs", "--steps"});
  check_fails("--colour red", 2, {"--colour"});
  check_fails("--device cuda:99", 1, {"cannot use cuda:99"});
  CHECK(shell(folder, "overspill").status == 2);
  CHECK(shell(folder, "overspill train --help").status == 0);

  const Finished quoted = run("plan", "--json --data \"$(printf 'a\"\\033\\377')\"");
  check_mentions(nlohmann::json::parse(quoted.out)["error"], {"a\"\033"});
  CHECK(quoted.err.find('\033') == std::string::npos);
}

TEST_CASE_FIXTURE(Workplace, "a run that fails keeps what is worth keeping, and no more") {
  CHECK(run("train", "--steps 1 --out run").status == 0);
  const std::string first = read_file(folder / "run/model.safetensors");
  const Finished diverged = run("train", "--steps 2 --lr 1e30 --out run --overwrite");
  CHECK(diverged.status == 1);
  check_mentions(diverged.err, {"lower learning rate"});
  CHECK_FALSE(std::filesystem::exists(folder / "run/model.safetensors"));
  CHECK((read_file(folder / "run/replaced.safetensors") == first));

  write_hdf5(folder / "late_nan.h5",
             {{"data", {4, 1, 1, 1}, {1, 2, 3, NAN}}, {"label", {4}, {0, 1, 0, 1}}});
  const Finished stopped =
      run("train", "--data late_nan.h5 --batch-size 2 --no-shuffle --out run --overwrite");
  CHECK(stopped.status == 2);
  check_mentions(stopped.err, {"late_nan.h5", "sample 3", "checkpoint-00000001"});
  CHECK(std::filesystem::exists(folder / "run/model.safetensors"));
}

TEST_CASE_FIXTURE(Workplace, "the least budgets can be typed back as they are shown") {
  std::string budgets = "--batch-size 20 --host-memory 1 --device-memory 1";
  for (const char* flag : {" --device-memory '", " --host-memory '"}) {
    const Finished refused = run("plan", budgets);
    REQUIRE(refused.status == 3);
    const std::size_t end = refused.err.find("iB (") + 2;
    const std::size_t begin = refused.err.rfind(" is ", end) + 4;
    budgets += flag + refused.err.substr(begin, end - begin) + "'";
  }
  CHECK(run("plan", budgets).status == 0);
}

TEST_CASE("flags that have no effect, and channels that seem to come first, are pointed out") {
  const Finished result =
      shell(Scratch(), "overspill plan --model convnet --input-shape 3x32x32 --gamma 0.5");
  CHECK(result.status == 0);
  check_mentions(result.err, {"is it channels-first?", "without --schedule step"});
}
