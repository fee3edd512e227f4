#include "support/command.hpp"

using namespace overspill::test;

TEST_CASE("a link ten times slower turns an offloading run link-bound") {
  const Scratch folder;
  const std::string run =
      "overspill profile --model convnet --input-shape 28x28x1 --batch-size 64 --device cpu "
      "--steps 1 "
      "--device-memory 8MiB --strategy offload --no-measure --json ";
  // The first link is set from this machine's own speed, to copy in half the time of the kernels.
  const auto free = shell(folder, run).json();
  const auto rate = static_cast<long>(2 * free["plan"]["upload_bytes"].get<double>() /
                                      free["compute_seconds"].get<double>());
  const auto fast = shell(folder, run + "--link-bandwidth " + std::to_string(rate)).json();
  const auto slow = shell(folder, run + "--link-bandwidth " + std::to_string(rate / 10)).json();
  CHECK(slow["verdict"] == "link-bound");
  CHECK(slow["link_stall_seconds"] > fast["link_stall_seconds"]);
  CHECK(slow["upload_bytes_per_second"] <= rate / 10);
  CHECK(slow["worst_stalls"][0]["seconds"] > 0);
  check_mentions(slow["advice"], {"would save about"});
}

TEST_CASE("profile adds its files to a run, and train profiles a window") {
  const Scratch folder;
  prepare_stripes(folder);
  const std::string flags = " --model convnet --data data --batch-size 8 --device cpu ";
  const auto trained =
      shell(folder, "overspill train" + flags + "--steps 7 --profile 4-9 --out a --json").json();
  CHECK(trained["profile"]["steps"] == 4);
  check_mentions(read_file(folder / "a/trace.json"),
                 {"ProfilerStep#4", "ProfilerStep#7", "waiting for data"});
  CHECK(shell(folder, "overspill train" + flags + "--steps 2 --out b --json")
            .json()["profile"]
            .is_null());

  const std::string weights = read_file(folder / "b/model.safetensors");
  check_mentions(shell(folder, "overspill profile" + flags + "--out b").out,
                 {"-bound, over 3 steps measured on the CPU", "hidden", "advice", "report.html"});
  CHECK(read_file(folder / "b/model.safetensors") == weights);
  for (const auto& [words, phrase] :
       {std::pair{"profile" + flags + "--out b", "--overwrite"},
        {"train" + flags + "--steps 3 --profile 5-6", "only 3 steps"},
        {"train" + flags + "--profile 6-5", "FIRST-LAST"},
        {"profile" + flags + "--steps 1000000", "--steps: a profile"}}) {
    const Finished refused = shell(folder, "overspill " + words);
    CHECK(refused.status == 2);
    check_mentions(refused.err, {phrase});
  }
  CHECK(shell(folder, "overspill train" + flags + "--steps 1 --out b --overwrite").status == 0);
  CHECK(!std::filesystem::exists(folder / "b/trace.json"));
}

TEST_CASE("advice counts the larger tiles that more memory brings, and an in-core run's upload") {
  const Scratch folder;
  const auto report = [&](const std::string& flags) {
    shell(folder,
          "overspill plan --model convnet --input-shape 32x32x3 --batch-size 256 --machine "
          "gtx1050ti --report " +
              flags);
    return read_file(folder / "report.html");
  };
  check_mentions(report("--device-memory 12MiB"), {"with larger tiles"});
  CHECK(report("--device-memory 12MiB --tile 4").find("with larger tiles") == std::string::npos);
  check_mentions(report("--link-bandwidth 2MB"), {"own upload"});
}

TEST_CASE("plan --report replaces only another prediction") {
  const Scratch folder;
  const std::string question =
      "overspill plan --model convnet --input-shape 28x28x1 --machine rtx2080 --report ";
  CHECK(shell(folder, question + "&& " + question + "&& " + question + "--out d").status == 0);
  check_mentions(read_file(folder / "d/report.html"), {R"("predicted":true)"});
  write_file(folder / "mine.html", "mine");
  CHECK(shell(folder, question + "mine.html").status == 2);
  CHECK(read_file(folder / "mine.html") == "mine");
}
