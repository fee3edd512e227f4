#include <fmt/format.h>

#include "commands.hpp"
#include "console.hpp"
#include "io/names.hpp"
#include "membership.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "training/agreement.hpp"
#include "training/run_settings.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

namespace fs = std::filesystem;

/// Before any work, so that a typo costs no time.
void check_outputs(const Arguments& arguments, const RunConfig& config) {
  if (arguments.out.empty() && arguments.ply.empty())
    throw std::invalid_argument("--out FILE.h5 or --ply DIR is required");
  std::error_code absent;
  const auto require = [](bool holds, const char* flag, const std::string& path,
                          const char* problem) {
    if (!holds) throw std::invalid_argument(fmt::format("{}: {} {}", flag, path, problem));
  };
  if (const fs::path out = arguments.out; !out.empty()) {
    require(out.has_filename() && !fs::is_directory(out, absent), "--out", out,
            "is a folder; name an .h5 file");
    require(out.extension() != ".ply", "--out", out, "would be HDF5; --ply DIR writes PLY files");
    require(!fs::equivalent(out, config.data, absent), "--out", out, "is the data itself");
    const std::string name = out.filename();
    const auto split = io::as_split_name(name, io::Validation::is_no_split);
    const bool is_named_as_shard =
        name.starts_with("ply_data") ||
        (split && (split->is_whole_word || !split->is_test || fs::exists(out, absent)));
    require(
        !fs::equivalent(fs::absolute(out).parent_path(), config.data, absent) || !is_named_as_shard,
        "--out", out, "would count as a shard of the data; write it somewhere else");
    require(config.overwrite || !fs::exists(out, absent), "--out", out,
            "is there already; name another file, or add --overwrite");
    require(fs::is_directory(fs::absolute(out).parent_path(), absent), "--out", out,
            "is in a folder that does not exist");
  }
  if (const fs::path ply = arguments.ply; !ply.empty() && fs::exists(ply, absent)) {
    require(fs::is_directory(ply), "--ply", ply, "is not a folder");
    require(config.overwrite || fs::is_empty(ply), "--ply", ply,
            "is not empty; name another folder, or add --overwrite");
  }
}

}  // namespace

int run_evaluation(const Arguments& arguments) {
  const RunConfig config = with_run_defaults(arguments.config);
  if (config.model.empty() || config.trainer.initial_weights.empty())
    throw std::invalid_argument("--run DIR, or --model with --init, is required");
  if (config.data.empty()) throw std::invalid_argument("--data is required");
  const bool predicts = config.purpose == Purpose::predict;
  if (predicts && leads(config.trainer)) check_outputs(arguments, config);
  const Job job = make_job(config);
  tell(job.warnings);
  if (config.trainer.ranks) {
    Json settings = run_settings(config, job);
    settings.update({{"split", or_null(config.test_split)},
                     {"fingerprint", fmt::format("{:016x}", job.evaluated->fingerprint())},
                     {"outputs", {predicts, arguments.out.empty(), arguments.ply.empty()}}});
    require_same_job(job, settings, job.trainer.initial_weights);
  }
  Trainer trainer(job.model, job.trainer);
  tell(trainer.plan().notes);

  Samples& samples = *job.evaluated;
  if (predicts && job.data.test && !config.test_split)
    tell({"this covers the test split; --split train covers the other"});
  Metrics metrics;
  std::int64_t done = 0;
  catch_signals();
  {
    Progress progress(samples.size(), "samples");
    const auto on_batch = [&](std::int64_t count) {
      progress.update(done = count, predicts ? "predicting" : "testing");
      return !agrees_to_stop(config);
    };
    if (predicts) {
      trainer.predict(samples, {arguments.out, arguments.ply}, on_batch);
    } else {
      metrics = trainer.evaluate(samples, on_batch);
    }
  }
  if (!leads(config.trainer)) return 0;
  if (done < samples.size()) {
    const std::string message =
        fmt::format("stopped by a signal after {} of {} samples", done, samples.size());
    tell({message});
    if (arguments.json) print(error_json(message));
    return 128 + caught_signal();
  }

  if (!predicts && !counts_a_label(metrics))
    throw std::invalid_argument(config.data +
                                ": every label is the ignored one, so there is nothing to score");

  const char* split = !job.data.test ? "all" : &samples == job.data.test.get() ? "test" : "train";
  Json result = predicts ? Json{{"samples", done}, {"out", arguments.out}, {"ply", arguments.ply}}
                         : metrics_object(metrics);
  result.update({{"split", split},
                 {"class_names", job.data.class_names},
                 {"device", trainer.device()},
                 {"plan", plan_object(trainer.plan())}});
  if (arguments.json) {
    print(dump(result));
  } else if (predicts) {
    print(fmt::format(
        "wrote the predictions for {} samples to {}{}{}\n", done, printable(arguments.out),
        arguments.out.empty() || arguments.ply.empty() ? "" : " and ", printable(arguments.ply)));
  } else {
    print((job.data.test ? std::string(split) + " " : "") +
          metrics_text(metrics, job.data.class_names, true));
  }
  return 0;
}

}  // namespace overspill::cli
