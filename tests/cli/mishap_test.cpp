// A run that diverges, whose files change, or whose labels are not what they seem.
#include "support/long_run.hpp"

using namespace overspill::test;

namespace {

void flip_last_bit(const std::filesystem::path& file) {
  std::string bytes = read_file(file);
  bytes.at(bytes.size() - 4) ^= 1;
  write_file(file, bytes);
}

/// Three classes of 50 points each, whose values in the files are -1, 0 and 1.
void prepare_signed_labels(const Scratch& folder) {
  std::string scan = "x y z label\n";
  for (int i = 0; i < 150; ++i)
    scan += fmt::format("{} {} 0 {}\n", i / 200.0, i % 7 / 8.0, i % 3 - 1);
  for (const char* name : {"raw/train/a.txt", "raw/train/b.txt", "raw/test/c.txt"})
    write_file(folder / name, scan);
  REQUIRE(
      shell(folder, "overspill prepare scenes raw --points 150 --out data --overwrite").status ==
      0);
}

}  // namespace

TEST_CASE_FIXTURE(LongRun,
                  "a diverging run is told so at once, and keeps its last good checkpoint") {
  command += " --schedule constant --eval-every 0";
  CHECK(train("--steps 12 --out unbroken").status == 0);
  CHECK(train("--steps 9 --out run").status == 0);
  const std::string good = read_file(checkpoint(9));
  const std::string wild = "--resume --lr 30 ";
  Finished last;
  std::string verdict = "have diverged";
  SUBCASE("through signals") {
    verdict = "lower --lr";  // The loss may overflow before a signal arrives, which is an error.
    for (int signals = 0; signals < 2; ++signals) {
      const std::size_t done = read_json_lines(folder / "run/metrics.jsonl").size();
      last = interrupt(wild + "--steps 100000", done + 4, "kill -TERM $run");
    }
  }
  SUBCASE("through runs that end, a step at a time") {
    for (const char* steps : {"10", "11", "12", "13"})
      last = train(wild + "--out run --steps " + steps);
  }
  SUBCASE("through periodic checkpoints") {
    last = train(wild + "--out run --steps 15 --checkpoint-every 1");
    const auto lines = read_json_lines(folder / "run/metrics.jsonl");
    const auto first = std::find_if(lines.begin(), lines.end(), [&](const auto& line) {
      return line["loss"] > 100 * lines[0]["loss"].template get<double>();
    });
    REQUIRE(first != lines.end());
    check_mentions(last.err, {fmt::format("at step {}, over 100 times", first->at("step").dump())});
  }
  check_mentions(last.err, {verdict, "last good checkpoint is run/checkpoint-00000009"});
  CHECK((read_file(checkpoint(9)) == good));
  train("--resume --out run --steps 12").check(0, {"goes back", "resuming after step 9"});
  CHECK((read_file(folder / "run/model.safetensors") ==
         read_file(folder / "unbroken/model.safetensors")));
}

TEST_CASE_FIXTURE(LongRun, "a shard that is replaced during a run stops it, after a checkpoint") {
  // The test split is first read after step 90.
  write_clouds(folder / "other", 12, 1);
  const Finished stopped = interrupt("--steps 100000 --eval-every 30", 1, "mv other/test.h5 data");
  stopped.check(2, {"data/test.h5: it has been replaced", "checkpoint-00000090"});
  CHECK(read_json_lines(folder / "run/metrics.jsonl").size() == 90);
}

TEST_CASE_FIXTURE(LongRun,
                  "a flipped bit in a run's weights or settings is refused, and inspect finds it") {
  CHECK(train("--steps 3 --out run").status == 0);
  CHECK(shell(folder, "overspill inspect run/best.safetensors --json").json()["checksum"] ==
        "matches");
  std::string file = "run/model.safetensors";
  std::string flags;
  SUBCASE("the latest weights") { flip_last_bit(folder / file); }
  SUBCASE("the best weights") {
    flip_last_bit(folder / (file = "run/best.safetensors"));
    flags = " --best";
  }
  SUBCASE("the settings") {
    std::string settings = read_file(folder / (file = "run/settings.json"));
    settings.at(settings.find("\"k\": 3") + 5) ^= 1;
    write_file(folder / file, settings);
  }
  shell(folder, "overspill eval --run run" + flags).check(2, {file, "checksum"});
  const auto problems = shell(folder, "overspill inspect run --json").json()["problems"];
  REQUIRE(problems.size() == 1);
  check_mentions(problems[0], {file, "checksum"});
}

TEST_CASE_FIXTURE(LongRun,
                  "--ignore-label means the value in the raw files, and says which class") {
  std::filesystem::remove_all(folder / "data");
  prepare_signed_labels(folder);
  for (const auto& [value, label] : {std::pair{-1, 0}, {0, 1}, {1, 2}, {2, 2}}) {
    const Finished run =
        train(fmt::format("--steps 1 --out run --overwrite --json --ignore-label {}", value));
    run.check(0, {fmt::format("the class '{}', which is label {}", label - 1, label)});
    const auto scores = shell(folder, "overspill eval --run run --json").json();
    CHECK(scores["confusion"] == run.json()["eval"]["confusion"]);
    for (int c = 0; c < 3; ++c) CHECK(scores["class_accuracy"][c].is_null() == (c == label));
  }
  // In data whose classes lie in another order, it is still the run's class.
  write_file(folder / "order.txt", "1\n-1\n0\n");
  CHECK(shell(folder,
              "overspill prepare scenes raw --points 150 --classes-file order.txt --out other")
            .status == 0);
  CHECK(shell(folder, "overspill eval --run run --data other --json").json()["confusion"] ==
        shell(folder, "overspill eval --run run --json").json()["confusion"]);
}

TEST_CASE_FIXTURE(LongRun, "labels that all count for nothing are no success") {
  const auto write_labelled = [&](const char* file, double label) {
    write_hdf5(folder / file, {{"data", {4, 12, 3}, std::vector<double>(144, 1)},
                               {"label", {4, 12}, std::vector<double>(48, label)}});
  };
  write_labelled("data/test.h5", 255);
  const Finished untested = train("--steps 1 --out run --ignore-label 255 --json");
  untested.check(0, {"every test label is the ignored one"});
  CHECK(untested.json()["eval"].is_null());
  shell(folder, "overspill eval --run run").check(2, {"nothing to score"});
  write_labelled("data/train.h5", 255);
  train("--steps 1 --ignore-label 255").check(2, {"every training label is the ignored one"});
  write_labelled("data/train.h5", 1);
  train("--steps 1 --ignore-label 255 --class-weights 1,0").check(2, {"a weight of 0"});
}

TEST_CASE_FIXTURE(LongRun, "other keys are named where they would fit, and a run keeps its own") {
  write_hdf5(folder / "parts/train.h5", {{"xyz", {4, 12, 3}, std::vector<double>(144, 1)},
                                         {"label", {4}, {0, 1, 0, 1}},
                                         {"pid", {4, 12}, std::vector<double>(48, 2)}});
  command += " --data parts --data-key xyz --out run";
  train("--steps 1").check(2, {"--label-key", "fit: pid"});
  CHECK(train("--steps 1 --label-key pid").status == 0);
  CHECK(shell(folder, "overspill train --resume --out run --steps 2").status == 0);
  CHECK(shell(folder, "overspill eval --run run --json").json()["class_iou"].size() == 3);
  CHECK(shell(folder, "overspill inspect parts --data-key xyz --label-key pid --json")
            .json()["labels_per_sample"] == 12);
}

TEST_CASE("class names and paths that are not UTF-8 keep their bytes") {
  const Scratch folder;
  prepare_stripes(folder);
  write_file(folder / "data/classes.txt", "\xe8\n\xe9\n");
  std::filesystem::rename(folder / "data", folder / "donn\xe9\x65s");
  CHECK(shell(folder,
              "overspill train --model convnet --data donn* --steps 1 --profile 1-1 --out r\xfcn "
              "--json")
            .json()["steps"] == 1);
  CHECK(shell(folder, "overspill train --resume --out r\xfcn --steps 2 --json").json()["steps"] ==
        2);
  const auto scores = shell(folder, "overspill eval --run r\xfcn --json").json();
  check_mentions(shell(folder, "overspill eval --run r\xfcn").out, {"\xe8\n", "\xe9\n"});
  CHECK(shell(folder, "overspill inspect r\xfcn --json").json()["problems"].empty());

  write_file(folder / "donn\xe9\x65s/classes.txt", "\xe9\n\xe8\n");
  CHECK(shell(folder, "overspill eval --run r\xfcn --json").json()["confusion"][0] ==
        scores["confusion"][1]);
  shell(folder, "overspill train --resume --out r\xfcn").check(2, {"other names"});
}
