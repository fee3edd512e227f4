#include "flags.hpp"

#include "units.hpp"

namespace overspill::cli {
namespace {

const auto from_one = number<std::int64_t>(1, 1'000'000'000, "a whole number from 1 to 1000000000");
const auto seed = number<std::uint64_t>(0, UINT64_MAX, "a whole number of 0 or more");
constexpr const char* kLabelColumnHelp =
    "Each point's label: a column, from 0 or negative from the end, or a field's name";

void add_common_flags(const Group& group, Arguments& a) {
  group.add(
      "--config", "FILE", [](const std::string&) {},
      "A TOML file of flags, which those given here override");
  group.flag("--json", a.json, "Print one JSON object on stdout");
}

}  // namespace

void add_training_flags(CLI::App& command, Arguments& a) {
  const auto batch = number<std::int64_t>(1, 1 << 20, "a whole number from 1 to 1048576");
  const auto amount = number<double>(0, 1e30, "a number from 0 to 1e30");
  const auto fraction = number<double>(0, 1, "a number from 0 to 1");
  const auto rate = [](const std::string& text) {
    const std::size_t bytes =
        parse_size(text.ends_with("/s") ? text.substr(0, text.size() - 2) : text);
    if (bytes == 0) throw std::invalid_argument("expected a rate above 0");
    return static_cast<double>(bytes);
  };

  const Group model{command, "Model"};
  model
      .value("--model", "NAME", a.model, some_text,
             "convnet, resnet18, resnet50, tsn-resnet50, vgg16, dgcnn-cls or dgcnn-seg")
      ->required();
  model.value("--classes", "N", a.data_options.classes,
              number<std::int64_t>(1, 1'000'000, "a whole number from 1 to 1000000"),
              "Number of classes (default: from the data)");
  model.value("--k", "N", a.k, number<std::int64_t>(1, 128, "a whole number from 1 to 128"),
              "DGCNN's neighbours (default 20)");
  model.value("--dropout", "P", a.dropout,
              number<double>(0, 0.9999, "a number of 0 or more, below 1"),
              "For vgg16 and DGCNN (default 0.5)");
  model.value("--init", "FILE", a.trainer.initial_weights, some_text,
              "Starting weights, as safetensors");

  const Group data{command, "Data"};
  CLI::Option* path = data.value("--data", "PATH", a.data, some_text,
                                 "A data set's folder, a list of shards, or one .h5 file");
  if (command.get_name() != "train") {
    data.value("--input-shape", "SHAPE", a.input_shape, parse_shape,
               "One sample, such as 4096x9, in place of --data")
        ->excludes(path);
  } else {
    path->required();
  }
  data.value("--batch-size", "N", a.batch_size, batch, "Samples a step (default: the model's)");
  data.value("--points", "N", a.data_options.points, from_one, "Use each cloud's first N points");
  data.value("--test-area", "N", a.data_options.test_area, from_one, "Test on this S3DIS area");
  data.flag("--no-shuffle", a.no_shuffle, "Keep the samples' order");
  data.flag("--no-augment", a.no_augment, "Leave samples as they are stored");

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
  recipe.value("--label-smoothing", "X", a.label_smoothing, fraction, "As in PyTorch");
  recipe.value("--seed", "N", a.trainer.seed, seed,
               "For weights, order, augmentation and dropout (default 0)");
  recipe.choice("--precision", a.trainer.precision, "Products on a card");

  const Group memory{command, "Memory"};
  memory.value("--device", "NAME", a.trainer.device, some_text,
               "auto, cpu, cuda or cuda:N (default auto)");
  memory.value("--device-memory", "SIZE", a.trainer.device_memory, parse_size,
               "Such as 3.5GiB (default: what is free, less a reserve)");
  memory.value("--host-memory", "SIZE", a.trainer.host_memory, parse_size,
               "The same, for the host");
  memory.value("--tile", "N", a.trainer.tile, from_one, "Samples a tile (default: chosen)");
  memory.choice("--strategy", a.trainer.strategy, "How to free memory");
  memory.value("--link-bandwidth", "SIZE", a.trainer.link_bandwidth, rate,
               "Bytes a second: slows the CPU back end's copies to a card's link");

  memory.flag("--no-measure", a.no_measure,
              "Schedule on estimates, without timing the device first");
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
  run.flag("--overwrite", a.overwrite, "Replace a run that is there already");
  add_common_flags(run, a);
}

void add_prepare_flags(CLI::App& command, RawData kind, Arguments& a) {
  PrepareOptions& p = a.preparation;
  const auto length = number<double>(1e-9, 1e9, "a length from 1e-9 to 1e9");
  const Group own{command, "Samples"};
  own.value("SOURCE", "DIR", a.source, some_text, "The folder of raw files")->required();
  if (kind == RawData::images) {
    own.value("--size", "N", p.size, number<std::int64_t>(1, 4096, "a whole number from 1 to 4096"),
              "The side of the stored squares (default 224, or less for small images)");
    own.value("--segments", "N", p.segments,
              number<std::int64_t>(1, 1024, "a whole number from 1 to 1024"),
              "Take each folder of frames as a video, and store N of them");
  } else {
    own.value("--points", "N", p.points,
              number<std::int64_t>(2, 1'000'000, "a whole number from 2 to 1000000"),
              kind == RawData::shapes ? "Points a shape (default 2048)"
                                      : "Points a block (default 4096)");
    own.value("--label-column", "N", p.label_column, some_text, kLabelColumnHelp);
  }
  if (kind == RawData::shapes) {
    const auto is_farthest = [](const std::string& text) {
      if (text != "random" && text != "farthest")
        throw std::invalid_argument("expected random or farthest, not '" + text + "'");
      return text == "farthest";
    };
    own.value("--sampling", "NAME", p.farthest_points, is_farthest,
              "For clouds: random or farthest (default random)");
  }
  if (kind == RawData::scenes) {
    own.value("--block-size", "M", p.block_size, length,
              "The side of a block, in the scan's units (default 1)");
    own.value("--stride", "M", p.stride, length, "Between training blocks (default half a block)");
    own.value("--test-area", "N", p.test_area, from_one, "Test on the rooms of Area_N");
  }
  const Group set{command, "Data set"};
  set.value("--out", "DIR", a.out, some_text, "The new data set's folder")->required();
  set.value("--test-fraction", "X", p.test_fraction,
            number<double>(0, 0.999, "a number of 0 or more, below 1"),
            "Held out if the files have no test split (default 0.2)");
  set.value("--classes-file", "FILE", p.classes_file, some_text,
            "Class names, one a line, in the order of their labels");
  set.value("--seed", "N", p.seed, seed, "For sampling and the split (default 0)");
  set.value("--threads", "N", p.threads, number<int>(1, 1024, "a whole number from 1 to 1024"),
            "By default all cores");
  set.flag("--strict", p.strict, "Stop at an unreadable file, and do not skip it");
  set.flag("--overwrite", p.overwrite, "Replace a data set that is there already");
  add_common_flags(set, a);
}

void add_inspect_flags(CLI::App& command, Arguments& a) {
  const Group options{command, "Options"};
  options
      .value("PATH", "PATH", a.source, some_text,
             "A data set, a raw file or folder, a weights file or a run")
      ->required();
  options.value("--preview", "FILE.png", a.inspection.preview, some_text, "Draw samples");
  options.value("--label-column", "N", a.inspection.label_column, some_text, kLabelColumnHelp);
  options.value("--test-area", "N", a.inspection.test_area, from_one,
                "Split an S3DIS set on this area");
  add_common_flags(options, a);
}

}  // namespace overspill::cli
