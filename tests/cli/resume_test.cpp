// A long run meets kills, full disks, damage and typos, and loses nothing.
#include <fmt/format.h>

#include "support/long_run.hpp"

using namespace overspill::test;

TEST_CASE_FIXTURE(LongRun, "a run that is killed again and again ends as an unbroken one does") {
  const char* asked = std::getenv("OVERSPILL_KILLS");
  const std::size_t kills = asked != nullptr ? std::strtoul(asked, nullptr, 10) : 6;
  const std::string settings = fmt::format(
      "--steps {} --tile 2 --optimizer adam --checkpoint-every 2 --json", 12 * kills + 30);
  const auto unbroken = train(settings + " --out unbroken").json();
  std::mt19937 random(kills);
  for (std::size_t kill = 0; kill < kills; ++kill) {
    const std::size_t least = unbroken["plan"]["minimum_device_bytes"];
    const std::string budget =
        fmt::format(" --resume --device-memory {}", least + random() % (4 * least));
    // Every third kill comes while the run is starting, or is cutting its logs back.
    const std::size_t steps = kill % 3 == 0 ? 0 : 8 * kill + random() % 4;
    const std::string action =
        fmt::format("sleep {}; kill -KILL $run",
                    0.001 * static_cast<double>(random() % (steps == 0 ? 300 : 40)));
    CHECK(interrupt(settings + budget, steps, action).status == 137);
  }
  const auto resumed = train(settings + " --resume --out run").json();
  check_same_as_unbroken();
  for (const char* key : {"steps", "loss", "eval", "best"}) CHECK(resumed[key] == unbroken[key]);
  CHECK(read_json_lines(folder / "run/metrics.jsonl").size() == unbroken["steps"]);

  const Finished again = shell(folder, "cd data && overspill train --resume --out ../run --json");
  check_mentions(again.err, {"steps already"});
  CHECK(again.json()["eval"] == unbroken["eval"]);
  check_same_as_unbroken();
}

TEST_CASE_FIXTURE(LongRun,
                  "a killed run keeps its slabs under another budget, unless told not to") {
  const std::string settings = "--steps 30 --checkpoint-every 2 --json ";
  CHECK(train(settings + "--slabs 3 --out unbroken").json()["plan"]["slabs"] == 3);
  CHECK(interrupt(settings + "--slabs 3", 5, "kill -KILL $run").status == 137);
  CHECK(train(settings + "--resume --out run --device-memory 12MiB").json()["plan"]["slabs"] == 3);
  check_same_as_unbroken();
  train("--resume --out run --steps 32 --slabs 2").check(0, {"slabs was 3 and is 2 now"});
}

TEST_CASE_FIXTURE(LongRun,
                  "a killed run in fp16 keeps its loss scale, and may go on in another precision") {
  command.replace(command.find("size 4"), 6, "size 2");  // Few labels have large gradients.
  command += " --k 2";
  const std::string settings =
      "--steps 30 --points 2 --tile 2 --optimizer adam --schedule constant "
      "--checkpoint-every 2 --label-smoothing 0 --precision fp16";
  train(settings + " --out unbroken").check(0, {"overflowed at a loss scale of 65536"});
  CHECK(interrupt(settings, 9, "kill -KILL $run").status == 137);
  train(settings + " --resume --out run --device-memory 12MiB").check(0, {"resuming after step"});
  check_same_as_unbroken();
  const auto lines = read_json_lines(folder / "run/metrics.jsonl");
  const auto overflows = std::count_if(lines.begin(), lines.begin() + 8, [](const auto& line) {
    return line["overflow"].template get<bool>();
  });
  CHECK(overflows > 0);
  CHECK(lines.at(8)["loss_scale"] == 65536 >> overflows);
  CHECK(shell(folder, "overspill eval --run run --json --device " + test_device())
            .json()["plan"]["precision"] == "fp16");

  train("--resume --out run --steps 32 --precision fp32")
      .check(0, {R"(--precision is "fp32" now, but was "fp16")"});
  CHECK(!read_json_lines(folder / "run/metrics.jsonl").at(31).contains("loss_scale"));
}

TEST_CASE_FIXTURE(LongRun, "a signal saves a checkpoint, and a second run is kept out meanwhile") {
  const Finished stopped =
      interrupt("--steps 1000000 --schedule constant", 4,
                command + " --out run --resume; echo status $? >&2; kill -TERM $run");
  stopped.check(143,
                {"is locked", "process", "status 2", "stopped by a signal", "--resume --out run"});
  const std::size_t steps = read_json_lines(folder / "run/metrics.jsonl").size();
  CHECK(std::filesystem::exists(checkpoint(static_cast<int>(steps))));
  const std::string length = fmt::format(" --steps {} --schedule constant", steps + 4);
  train("--out run --resume" + length).check(0, {fmt::format("resuming after step {}", steps)});
  CHECK(train("--out unbroken" + length).status == 0);
  check_same_as_unbroken();
}

TEST_CASE_FIXTURE(
    LongRun, "checkpoints also come by time, and the best weights are kept beside the latest") {
  CHECK(train("--out timed --steps 3 --eval-every 0 --checkpoint-minutes 1e-9").status == 0);
  CHECK(std::filesystem::exists(folder / "timed/checkpoint-00000002.safetensors"));
  CHECK_FALSE(std::filesystem::exists(folder / "timed/checkpoint-00000001.safetensors"));

  const auto result = train("--out run --epochs 8 --json").json();
  const auto lines = read_json_lines(folder / "run/eval.jsonl");
  REQUIRE(lines.size() == 8);
  const auto best = *std::max_element(lines.begin(), lines.end(), [](const auto& a, const auto& b) {
    return a["miou"] < b["miou"];
  });
  CHECK(result["best"]["step"] == best["step"]);
  CHECK(shell(folder, "overspill eval --run run --best --json --device " + test_device())
            .json()["miou"] == best["miou"]);
}

TEST_CASE_FIXTURE(LongRun,
                  "after any mishap, the last good checkpoint still leads to the same weights") {
  command += " --schedule constant --checkpoint-every 3";
  CHECK(train("--steps 9 --out unbroken").status == 0);
  train("--steps 6 --out run --resume").check(0, {"no checkpoint yet"});
  const std::string whole = read_file(checkpoint(6));
  const std::string resume = "--steps 9 --out run --resume";

  SUBCASE("a file size limit") {
    shell(folder, "ulimit -f 500; " + command + " " + resume)
        .check(1, {"cannot write", "last good checkpoint is run/checkpoint-00000006"});
  }
  SUBCASE("a full disk") {
    std::filesystem::rename(folder / "run/metrics.jsonl", folder / "aside");
    std::filesystem::create_symlink("/dev/full", folder / "run/metrics.jsonl");
    train(resume).check(1, {"metrics.jsonl: No space left", "last good checkpoint"});
    std::filesystem::rename(folder / "aside", folder / "run/metrics.jsonl");
  }
  SUBCASE("a truncated checkpoint") {
    write_file(checkpoint(6), whole.substr(0, whole.size() / 2));
    train(resume).check(0, {"checkpoint-00000006", "cut short", "resuming after step 3"});
  }
  SUBCASE("two altered checkpoints") {
    const std::string earlier = read_file(checkpoint(3));
    write_file(checkpoint(6), std::string(whole).replace(whole.size() / 2, 2, "ab"));
    write_file(checkpoint(3), "");
    train(resume).check(2, {"checkpoint-00000006", "checksum", "no earlier checkpoint"});
    write_file(checkpoint(3), earlier);
  }
  SUBCASE("changed data") {
    std::filesystem::rename(folder / "data", folder / "moved");
    write_clouds(folder / "data", 12, 1);
    train(resume).check(2, {"training data", "has changed"});
    command += " --data moved";
  }
  SUBCASE("a loss that is not finite") {
    train(resume + " --lr 1e30")
        .check(1, {"--lr is 1e+30 now", "the loss is", "at step 8", "checkpoint-00000006"});
  }
  SUBCASE("typos") {
    train("--steps 9 --out run").check(2, {"add --resume"});
    train(resume + " --batch-size 5").check(2, {"--batch-size is 5 now, but was 4"});
    train(resume + " --no-augment").check(2, {"started without --no-augment"});
    train("--resume").check(2, {"--resume needs --out"});
  }
  CHECK(train(resume).status == 0);
  check_same_as_unbroken();
}

TEST_CASE_FIXTURE(LongRun,
                  "a resumed run keeps its tile if that fits, and else warns and goes on") {
  write_clouds(folder / "data", 128);
  command += " --batch-size 12 --out run --json";
  const auto first = train("--steps 1").json()["plan"];
  REQUIRE(first["tile"] == 12);
  const Finished tight = train("--resume --steps 2 --tile 1");
  tight.check(0, {"warning: the tile was 12 and is 1 now"});
  CHECK(train("--resume --steps 3").json()["plan"]["tile"] == 1);
  CHECK(train("--resume --steps 4 --tile 12").status == 0);
  train("--resume --steps 5 --device-memory " + tight.json()["plan"]["minimum_device_bytes"].dump())
      .check(0, {"tile of 12 needs", "warning: the tile was 12"});

  for (const int step : {4, 5}) std::filesystem::remove(checkpoint(step));
  train("--resume --steps 6").check(2, {"model.safetensors", "no checkpoint to resume"});
}

TEST_CASE_FIXTURE(LongRun, "a run keeps --no-deterministic, and warns when it is added") {
  command += " --out run";
  CHECK(train("--steps 1").status == 0);
  train("--resume --steps 2 --no-deterministic").check(0, {"started without --no-deterministic"});
  const Finished again = train("--resume --steps 3");
  CHECK(again.status == 0);
  CHECK(again.err.find("--no-deterministic") == std::string::npos);
}

TEST_CASE_FIXTURE(LongRun, "the best weights are never lost, nor said to be what they are not") {
  command += " --out run --json --checkpoint-every 3";
  const auto best = train("--epochs 6").json()["best"];
  const std::string weights = read_file(folder / "run/best.safetensors");
  std::filesystem::remove(checkpoint(18));
  CHECK(train("--resume --epochs 5").json()["best"] == best);

  std::filesystem::copy_file(folder / "data/train.h5", folder / "data/test.h5",
                             std::filesystem::copy_options::overwrite_existing);
  train("--resume --init data")
      .check(0, {"test data has changed", "--init and --reinit are ignored"});
  CHECK((read_file(folder / "run/earlier-best-1.safetensors") == weights));

  CHECK(shell(folder, "rm run/checkpoint* run/model.safetensors").status == 0);
  train("--resume --seed 4 --steps 1").check(2, {"another run's best.safetensors"});
  train("--overwrite --init run/best.safetensors --lr 1e30").check(1, {"the loss is"});
  CHECK(shell(folder, "overspill train --resume --out run --lr 0.01 --steps 1").status == 0);
}

TEST_CASE_FIXTURE(LongRun, "a resumed run stores its earlier flags, but for those overridden now") {
  CHECK(train("--out run --epochs 1 --no-shuffle --tile 2 --class-weights balanced").status == 0);
  CHECK(shell(folder, "overspill train --resume --out run --steps 4 --lr 0.02").status == 0);
  const std::string data = std::filesystem::canonical(folder / "data");
  const auto stored = nlohmann::json::parse(read_file(folder / "run/settings.json"))["flags"];
  CHECK(stored == nlohmann::json{"--model=dgcnn-seg", "--k=3", "--data=" + data, "--batch-size=4",
                                 "--no-shuffle", "--steps=4", "--lr=0.02",
                                 "--class-weights=balanced", "--device=" + test_device(),
                                 "--no-measure"});
  shell(folder, "overspill train --resume --out new --model convnet")
      .check(2, {"--data is required"});
}
