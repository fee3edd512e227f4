#pragma once

#include <fmt/format.h>

#include "support/command.hpp"

namespace overspill::test {

/// With dropout, augmentation and shuffling, at three steps an epoch.
struct LongRun {
  Scratch folder;
  std::string command =
      "overspill train --model dgcnn-seg --data data --k 3 --batch-size 4 --lr 0.01 --no-measure "
      "--device " +
      test_device();

  LongRun() { write_clouds(folder / "data"); }

  [[nodiscard]] Finished train(const std::string& more) const {
    return shell(folder, command + " " + more);
  }
  /// Starts a run in `run`, and carries out `action` once `steps` are logged. `$run` is its
  /// process.
  [[nodiscard]] Finished interrupt(const std::string& more, std::size_t steps,
                                   const std::string& action) const {
    return shell(folder, fmt::format("{} --out run {} & run=$!; while kill -0 $run && [ $(cat "
                                     "run/metrics.jsonl 2>/dev/null | wc -l) -lt {} ]; "
                                     "do sleep 0.01; done; {}; wait $run",
                                     command, more, steps, action));
  }
  [[nodiscard]] std::string checkpoint(int step) const {
    return folder / fmt::format("run/checkpoint-{:08}.safetensors", step);
  }

  /// `run` must be what `unbroken` is, in all but its times.
  void check_same_as_unbroken() const {
    for (const std::string file : {"/model.safetensors", "/best.safetensors", "/eval.jsonl"})
      CHECK_MESSAGE((read_file(folder / ("run" + file)) == read_file(folder / ("unbroken" + file))),
                    file);
    const auto steps = [&](const std::string& run) {
      std::vector<nlohmann::json> lines = read_json_lines(folder / (run + "/metrics.jsonl"));
      for (nlohmann::json& line : lines) line.erase("seconds");
      return lines;
    };
    CHECK(steps("run") == steps("unbroken"));
    for (const auto& file : std::filesystem::directory_iterator(folder / "run"))
      CHECK(file.path().string().find("partial") == std::string::npos);
  }
};

}  // namespace overspill::test
