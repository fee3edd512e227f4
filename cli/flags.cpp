// The flags of the commands that run a model.
#include "flags.hpp"

#include "units.hpp"

namespace overspill::cli {
namespace {

const auto amount = number<double>(0, 1e30, "a number from 0 to 1e30");
const auto fraction = number<double>(0, 1, "a number from 0 to 1");
const auto above_zero = number<double>(1e-30, 1e30, "a number above 0");

void add_model_flags(const Group& model, Arguments& a) {
  model.value("--model", "NAME", a.model, some_text,
              "convnet, resnet18, resnet50, tsn-resnet50, vgg16, dgcnn-cls, dgcnn-seg, "
              "or a file from overspill.export");
  model.value("--classes", "N", a.data_options.classes,
              number<std::int64_t>(1, 1'000'000, "a whole number from 1 to 1000000"),
              "Number of classes (default: from the data)");
  model.value("--k", "N", a.k, number<std::int64_t>(1, 128, "a whole number from 1 to 128"),
              "DGCNN's neighbours (default 20)");
  model.value("--dropout", "P", a.dropout,
              number<double>(0, 0.9999, "a number of 0 or more, below 1"),
              "For vgg16 and DGCNN (default 0.5)");
  model.value("--init", "FILE", a.trainer.initial_weights, some_text,
              "Weights, as safetensors from PyTorch, timm or a run");
}

void add_data_flags(const Group& data, Arguments& a) {
  DataOptions& options = a.data_options;
  data.value("--data", "PATH", a.data, some_text,
             "A data set's folder, a list of shards, one .h5 file, or a pattern for some");
  data.value("--batch-size", "N", a.batch_size,
             number<std::int64_t>(1, 1 << 20, "a whole number from 1 to 1048576"),
             "Samples a step (default: the model's)");
  data.value("--points", "N", options.points, from_one, "Use each cloud's first N points");
  data.value("--test-area", "N", options.test_area, from_one, "Test on this S3DIS area");
  data.value("--ignore-label", "N", options.ignored_value,
             number<std::int32_t>(-1'000'000, 1'000'000, "a whole number, such as -1 or 255"),
             "A label, as in your raw files, that counts in neither the loss nor the metrics");
  add_key_flags(data, a);
  data.value("--mean", "X,...", options.mean,
             list_of(number<float>(-1e6, 1e6, "numbers such as 0.485,0.456,0.406")),
             "Standardise 8-bit data by this, not by its own");
  data.value("--std", "X,...", options.deviation,
             list_of(number<float>(1e-6F, 1e6, "numbers above 0, such as 0.229,0.224,0.225")),
             "The same, for the deviation");
}

void add_recipe_flags(CLI::App& command, Arguments& a) {
  const Group recipe{command, "Recipe (defaults are the model's)"};
  CLI::Option* epochs = recipe.value("--epochs", "N", a.epochs, from_one, "Passes over the data");
  recipe
      .value("--steps", "N", a.steps, from_one,
             command.get_name() == "profile" ? "Steps to profile, after one to warm up (default 3)"
                                             : "The whole run's length, instead")
      ->excludes(epochs);
  recipe.choice("--optimizer", a.trainer.optimizer, "Optimiser");
  recipe.value("--lr", "RATE", a.learning_rate, amount, "Learning rate");
  recipe.value("--momentum", "X", a.momentum, fraction, "SGD's momentum (default 0.9)");
  recipe.value("--weight-decay", "X", a.weight_decay, amount, "Weight decay");
  recipe.choice("--schedule", a.fit.schedule, "Schedule");
  recipe.value("--min-lr", "RATE", a.min_learning_rate, amount,
               "Where the cosine ends (default --lr / 100)");
  recipe.value("--step-size", "N", a.step_epochs, from_one,
               "Epochs between the step schedule's decays (default 30)");
  recipe.value("--gamma", "X", a.gamma, amount, "The step schedule's factor (default 0.1)");
  CLI::Option* warmup = recipe.value("--warmup-steps", "N", a.fit.warmup_steps, from_zero,
                                     "Raise the rate linearly over the first N steps");
  recipe
      .value("--warmup-epochs", "X", a.warmup_epochs,
             number<double>(0, 1e6, "a number from 0 to 1e6"), "The same, in epochs")
      ->excludes(warmup);
  recipe.value(
      "--clip-grad-norm", "X", a.trainer.clip_gradient_norm,
      [](const std::string& text) {
        return amount(text) > 0 ? std::optional(amount(text)) : std::nullopt;
      },
      "Scale the gradients down to at most this L2 norm; 0 for no limit");
  recipe.add(
      "--class-weights", "X,...",
      [&a](const std::string& text) {
        a.balances_classes = text == "balanced";
        if (!a.balances_classes)
          a.trainer.class_weights =
              list_of(number<float>(0, 1e30F, "'balanced', or numbers such as 1,2.5,0"))(text);
      },
      "A weight for each class, or 'balanced' for inverse frequencies");
  recipe.value("--label-smoothing", "X", a.label_smoothing, fraction, "As in PyTorch");
  recipe.value("--seed", "N", a.trainer.seed, any_seed,
               "For weights, order, augmentation and dropout (default 0)");
  recipe.choice("--precision", a.trainer.precision, "Products on a card");
}

void add_device_flag(const Group& group, Arguments& a) {
  group.value("--device", "NAME", a.trainer.device, some_text,
              "auto, cpu, cuda or cuda:N (default auto)");
}

void add_memory_flags(CLI::App& command, Arguments& a) {
  const auto rate = [](const std::string& text) {
    const std::size_t bytes =
        parse_bytes(text.ends_with("/s") ? text.substr(0, text.size() - 2) : text);
    if (bytes == 0) throw std::invalid_argument("expected a rate above 0");
    return static_cast<double>(bytes);
  };
  const Group memory{command, "Memory"};
  add_device_flag(memory, a);
  memory.value("--device-memory", "SIZE", a.trainer.device_memory, parse_bytes,
               "Such as 3.5GiB (default: what is free, less a reserve)");
  memory.value("--host-memory", "SIZE", a.trainer.host_memory, parse_bytes,
               "The same, for the host");
  memory.value("--tile", "N", a.trainer.tile, from_one, "Samples a tile (default: chosen)");
  memory.choice("--strategy", a.trainer.strategy, "How to free memory");
  memory.value("--link-bandwidth", "SIZE", a.trainer.link_bandwidth, rate,
               "Bytes a second: slows the CPU back end's copies to a card's link");
  memory.flag("--no-measure", a.no_measure,
              "Schedule on estimates, without timing the device first");
}

void add_run_flags(CLI::App& command, Arguments& a) {
  const Group run{command, "Run"};
  run.value("--out", "DIR", a.out, some_text, "The run's folder (default runs/MODEL-N)");
  const auto window = [](const std::string& text) {
    const std::size_t dash = text.find_first_of("-:", 1);
    if (dash == std::string::npos) return Window{2, from_one(text) + 1};
    const Window steps{from_one(text.substr(0, dash)), from_one(text.substr(dash + 1))};
    if (steps.last < steps.first)
      throw std::invalid_argument("expected FIRST-LAST, not '" + text + "'");
    return steps;
  };
  run.value("--profile", "STEPS", a.profile, window,
            "Profile N steps after the first, or the steps FIRST-LAST");
  run.value("--checkpoint-every", "STEPS", a.checkpoint_steps, from_one,
            "Also save a checkpoint this often");
  run.value("--checkpoint-minutes", "X", a.checkpoint_minutes, above_zero,
            "The most time between checkpoints (default 10)");
  run.value("--eval-every", "EPOCHS", a.eval_epochs, from_zero,
            "Evaluate this often (default 1); 0 for only at the end");
  run.flag("--resume", a.resume, "Go on from the checkpoint in --out, or start if there is none");
  run.flag("--overwrite", a.overwrite, "Replace a run that is there already");
  command.get_option("--resume")->excludes("--overwrite");
  add_common_flags(run, a);
}

}  // namespace

void add_common_flags(const Group& group, Arguments& a) {
  group.add(
      "--config", "FILE", [](const std::string&) {},
      "A TOML file of flags, which those given here override");
  group.flag("--json", a.json, "Print one JSON object on stdout");
}

void add_key_flags(const Group& group, Arguments& a) {
  group.value("--data-key", "NAME", a.data_key, some_text,
              "The samples' name in HDF5 (default data)");
  group.value("--label-key", "NAME", a.label_key, some_text,
              "The labels' name in HDF5 (default label)");
}

void add_training_flags(CLI::App& command, Arguments& a) {
  const Group model{command, "Model"};
  add_model_flags(model, a);
  command.get_option("--model")->required();
  model.patterns("--reinit", a.trainer.redrawn,
                 "Start these layers afresh, not from --init, as a head of another size needs");
  model.patterns("--freeze", a.trainer.frozen, "Do not train these layers; '!fc' means all but fc");
  model.patterns("--freeze-bn", a.trainer.frozen_statistics,
                 "Keep these BatchNorm layers on their running statistics");
  model.value("--bn-group", "N", a.trainer.batch_norm_group, from_one,
              "BatchNorm statistics for each N samples, as under DataParallel");

  const Group data{command, "Data"};
  add_data_flags(data, a);
  if (command.get_name() == "train") {
    command.get_option("--data")->required();
  } else {
    data.value("--input-shape", "SHAPE", a.input_shape, parse_shape,
               "One sample, such as 4096x9, in place of --data")
        ->excludes("--data");
  }
  data.flag("--no-shuffle", a.no_shuffle, "Keep the samples' order");
  data.flag("--no-augment", a.no_augment, "Leave samples as they are stored");

  add_recipe_flags(command, a);
  add_memory_flags(command, a);
  if (command.get_name() == "plan") {
    const Group what_if{command, "What-if"};
    what_if.value("--machine", "NAME", a.trainer.machine, some_text,
                  "Plan for gtx1050ti, rtx2080, rtx3060, rtx4090, h100, or a card in a JSON file");
    what_if.flag("--sweep", a.sweep, "Also show the slowdown at a range of budgets");
    what_if
        .value(
            "--report", "[FILE]", a.report, [](const std::string& text) { return text; },
            "Write a predicted timeline as HTML (default report.html, in --out if that is given)")
        ->expected(0, 1);
  }
  add_run_flags(command, a);
}

void add_evaluation_flags(CLI::App& command, Arguments& a) {
  const Group model{command, "Model (a run, or --model and --init)"};
  model.value("--run", "DIR", a.run, some_text, "A run, whose settings are the defaults here");
  model.flag("--best", a.best, "Take the run's best weights, not its latest");
  add_model_flags(model, a);
  command.get_option("--best")->needs("--run")->excludes("--init");
  model.choice("--precision", a.trainer.precision, "Products on a card");

  const Group data{command, "Data"};
  add_data_flags(data, a);
  data.value("--split", "NAME", a.test_split, either("train", "test"),
             "train or test (default: test, if there is one)");
  add_memory_flags(command, a);

  const Group output{command, "Output"};
  if (command.get_name() == "predict") {
    output.value("--out", "FILE.h5", a.out, some_text, "Write logits and label here");
    output.value("--ply", "DIR", a.ply, some_text,
                 "Write each room or cloud as a PLY file, coloured by its points' labels");
    output.flag("--overwrite", a.overwrite, "Replace files that are there already");
  }
  add_common_flags(output, a);
}

void add_doctor_flags(CLI::App& command, Arguments& a) {
  const Group options{command, "Options"};
  add_device_flag(options, a);
  add_common_flags(options, a);
}

}  // namespace overspill::cli
