// The flags of the commands that run a model.
#include "flags.hpp"

#include "units.hpp"

namespace overspill::cli {
namespace {

void add_model_flags(const Group& model) {
  model.setting("--model", "NAME",
                "convnet, resnet18, resnet50, tsn-resnet50, vgg16, dgcnn-cls, dgcnn-seg, "
                "or a file from overspill.export");
  model.setting("--classes", "N", "Number of classes (default: from the data)");
  model.setting("--k", "N", "DGCNN's neighbours (default 20)");
  model.setting("--dropout", "P", "For vgg16 and DGCNN (default 0.5)");
  model.setting("--init", "FILE", "Weights, as safetensors from PyTorch, timm or a run");
}

void add_data_flags(const Group& data) {
  data.setting("--data", "PATH",
               "A data set's folder, a list of shards, one .h5 file, or a pattern for some");
  data.setting("--batch-size", "N", "Samples a step (default: the model's)");
  data.setting("--points", "N", "Use each cloud's first N points");
  data.setting("--test-area", "N", "Test on this S3DIS area");
  data.setting("--ignore-label", "N",
               "A label, as in your raw files, that counts in neither the loss nor the metrics");
  add_key_flags(data);
  data.setting("--mean", "X,...", "Standardise 8-bit data by this, not by its own");
  data.setting("--std", "X,...", "The same, for the deviation");
}

void add_hyperparameter_flags(const Group& group) {
  const RunConfig& usual = group.arguments.config;
  group.setting("--epochs", "N", "Passes over the data");
  const char* steps_help = group.command.get_name() == "profile"
                               ? "Steps to profile, after one to warm up (default 3)"
                               : "The whole run's length, instead";
  group.setting("--steps", "N", steps_help)->excludes("--epochs");
  group.choice_setting("--optimizer", usual.trainer.optimizer, "Optimiser");
  group.setting("--lr", "RATE", "Learning rate");
  group.setting("--momentum", "X", "SGD's momentum (default 0.9)");
  group.setting("--weight-decay", "X", "Weight decay");
  group.choice_setting("--schedule", usual.fit.schedule, "Schedule");
  group.setting("--min-lr", "RATE", "Where the cosine ends (default --lr / 100)");
  group.setting("--step-size", "N", "Epochs between the step schedule's decays (default 30)");
  group.setting("--gamma", "X", "The step schedule's factor (default 0.1)");
  group.setting("--warmup-steps", "N", "Raise the rate linearly over the first N steps");
  group.setting("--warmup-epochs", "X", "The same, in epochs")->excludes("--warmup-steps");
  group.setting("--clip-grad-norm", "X",
                "Scale the gradients down to at most this L2 norm; 0 for no limit");
  group.setting("--class-weights", "X,...",
                "A weight for each class, or 'balanced' for inverse frequencies");
  group.setting("--label-smoothing", "X", "As in PyTorch");
  group.setting("--seed", "N", "For weights, order, augmentation and dropout (default 0)");
  group.choice_setting("--precision", usual.trainer.precision,
                       "fp16 and bf16 are mixed precision; tf32 is for products on a card");
  group.switch_setting("--no-deterministic", "Allow faster kernels on a card, whose bits vary");
}

void add_device_flag(const Group& group) {
  group.setting("--device", "NAME",
                "auto, cpu, cuda, cuda:N, or several as in cuda:0,1 (default auto)");
  group.value("--rank-timeout", "SECONDS", group.arguments.rank_timeout_seconds,
              number<double>(1, 1e6, "a number from 1 to 1e6"),
              "How long ranks wait for one that may hang (default 120)");
}

void add_memory_flags(const Group& memory) {
  TrainerOptions& trainer = memory.arguments.config.trainer;
  add_device_flag(memory);
  memory.setting("--device-memory", "SIZE",
                 "Such as 3.5GiB (default: what is free, less a reserve)");
  memory.setting("--host-memory", "SIZE", "The same, for the host");
  memory.value("--tile", "N", trainer.tile, from_one, "Samples a tile (default: chosen)");
  memory.value("--slabs", "N", trainer.slabs, from_one,
               "Cut each sample into N (default: only if one does not fit)");
  memory.choice_setting("--strategy", trainer.strategy, "How to free memory");
  memory.setting("--link-bandwidth", "SIZE",
                 "Bytes a second: slows the CPU back end's copies to a card's link");
  memory.switch_setting("--no-measure", "Schedule on estimates, without timing the device first");
}

Window parse_window(const std::string& text) {
  const std::size_t dash = text.find_first_of("-:", 1);
  if (dash == std::string::npos) return {2, from_one(text) + 1};
  const Window steps{from_one(text.substr(0, dash)), from_one(text.substr(dash + 1))};
  if (steps.last < steps.first)
    throw std::invalid_argument("expected FIRST-LAST, not '" + text + "'");
  return steps;
}

void add_run_flags(const Group& run) {
  RunConfig& config = run.arguments.config;
  run.value("--out", "DIR", config.out, some_text, "The run's folder (default runs/MODEL-N)");
  run.value("--profile", "STEPS", config.profile, parse_window,
            "Profile N steps after the first, or the steps FIRST-LAST");
  run.setting("--checkpoint-every", "STEPS", "Also save a checkpoint this often");
  run.setting("--checkpoint-minutes", "X", "The most time between checkpoints (default 10)");
  run.setting("--eval-every", "EPOCHS", "Evaluate this often (default 1); 0 for only at the end");
  run.flag("--resume", config.resume,
           "Go on from the checkpoint in --out, or start if there is none");
  run.flag("--overwrite", config.overwrite, "Replace a run that is there already");
  run.command.get_option("--resume")->excludes("--overwrite");
  add_common_flags(run);
}

}  // namespace

void add_common_flags(const Group& group) {
  group.add(
      "--config", "FILE", [](const std::string&) {},
      "A TOML file of flags, which those given here override");
  group.flag("--json", group.arguments.json, "Print one JSON object on stdout");
}

void add_key_flags(const Group& group) {
  group.setting("--data-key", "NAME", "The samples' name in HDF5 (default data)");
  group.setting("--label-key", "NAME", "The labels' name in HDF5 (default label)");
}

void add_training_flags(const Group& flags) {
  Arguments& a = flags.arguments;
  const Group model = flags.under("Model");
  add_model_flags(model);
  flags.command.get_option("--model")->required();
  const auto patterns = [&](const char* name, const char* help) {
    model.setting(name, "GLOB", help)->join(',');
  };
  patterns("--reinit",
           "Start these layers afresh, not from --init, as a head of another size needs");
  patterns("--freeze", "Do not train these layers; '!fc' means all but fc");
  patterns("--freeze-bn", "Keep these BatchNorm layers on their running statistics");
  model.setting("--bn-group", "N",
                "BatchNorm statistics for each N samples, as under DataParallel");

  const Group data = flags.under("Data");
  add_data_flags(data);
  if (flags.command.get_name() == "train") {
    flags.command.get_option("--data")->required();
  } else {
    data.value("--input-shape", "SHAPE", a.config.input_shape, parse_shape,
               "One sample, such as 4096x9, in place of --data")
        ->excludes("--data");
  }
  data.switch_setting("--no-shuffle", "Keep the samples' order");
  data.switch_setting("--no-augment", "Leave samples as they are stored");

  add_hyperparameter_flags(flags.under("Recipe (defaults are the model's)"));
  add_memory_flags(flags.under("Memory"));
  if (flags.command.get_name() == "plan") {
    const Group what_if = flags.under("What-if");
    what_if.value("--machine", "NAME", a.config.trainer.machine, some_text,
                  "Plan for gtx1050ti, rtx2080, rtx2080ti, rtx3060, rtx3070, rtx4090, h100, or a "
                  "card in a JSON file");
    what_if.value("--print-graph", "PASS", a.printed_pass, some_text,
                  "Print only the graph, after model, layout, decompose, slicing, attention, "
                  "fusion, loss, scaling, autodiff, cast, chaining, optimiser, guard, ranks, "
                  "bundling or tiling");
    what_if.value("--ranks", "N", a.planned_ranks, whole_number(1, 4096),
                  "Plan for one of N ranks, which share the batch");
    what_if.flag("--sweep", a.sweep, "Also show the slowdown at a range of budgets");
    what_if
        .value(
            "--report", "[FILE]", a.report, [](const std::string& text) { return text; },
            "Write a predicted timeline as HTML (default report.html, in --out if that is given)")
        ->expected(0, 1);
  }
  add_run_flags(flags.under("Run"));
}

void add_evaluation_flags(const Group& flags) {
  Arguments& a = flags.arguments;
  const Group model = flags.under("Model (a run, or --model and --init)");
  model.value("--run", "DIR", a.config.run, some_text,
              "A run, whose settings are the defaults here");
  model.flag("--best", a.config.best, "Take the run's best weights, not its latest");
  add_model_flags(model);
  flags.command.get_option("--best")->needs("--run")->excludes("--init");
  model.choice_setting("--precision", a.config.trainer.precision,
                       "fp16 and bf16 are mixed precision; tf32 is for products on a card");
  model.switch_setting("--no-deterministic", "Allow faster kernels on a card, whose bits vary");

  const Group data = flags.under("Data");
  add_data_flags(data);
  data.value("--split", "NAME", a.config.test_split, either("train", "test"),
             "train or test (default: test, if there is one)");
  add_memory_flags(flags.under("Memory"));

  const Group output = flags.under("Output");
  if (flags.command.get_name() == "predict") {
    output.value("--out", "FILE.h5", a.out, some_text, "Write logits and label here");
    output.value("--ply", "DIR", a.ply, some_text,
                 "Write each room or cloud as a PLY file, coloured by its points' labels");
    output.flag("--overwrite", a.config.overwrite, "Replace files that are there already");
  }
  add_common_flags(output);
}

void add_doctor_flags(const Group& options) {
  add_device_flag(options);
  add_common_flags(options);
}

}  // namespace overspill::cli
