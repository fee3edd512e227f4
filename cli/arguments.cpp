#include "arguments.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <limits>

#include "units.hpp"

namespace overspill::cli {
namespace {

/// Each enumeration's words, in the order of its values.
using Words = std::vector<std::string>;
Words words_for(Optimizer /*unused*/) { return {"sgd", "adam", "adamw"}; }
Words words_for(Schedule /*unused*/) { return {"constant", "cosine", "step"}; }
Words words_for(Strategy /*unused*/) { return {"auto", "offload", "recompute"}; }
Words words_for(Precision /*unused*/) { return {"fp32", "tf32"}; }

/// A parser of numbers from `low` to `high`, which `expected` describes.
template <class Number>
auto number(Number low, Number high, const char* expected) {
  return [=](const std::string& text) {
    Number value{};
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || !(value >= low && value <= high)) {
      throw std::invalid_argument(fmt::format("expected {}, not '{}'", expected, text));
    }
    return value;
  };
}

std::string some_text(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("expected a value, but it is empty");
  return text;
}

/// Adds the flags of one group of a command.
struct Group {
  CLI::App& command;
  const char* title;

  template <class Target, class Parse>
  CLI::Option* value(const std::string& name, const std::string& kind, Target& target, Parse parse,
                     const std::string& help) const {
    return add(
        name, kind, [&target, parse](const std::string& text) { target = parse(text); }, help);
  }

  template <class Enumeration>
  void choice(const std::string& name, Enumeration& target, const std::string& help) const {
    const Words words = words_for(target);
    const auto parse = [words](const std::string& text) {
      const auto found = std::find(words.begin(), words.end(), text);
      if (found == words.end()) {
        throw std::invalid_argument(
            fmt::format("expected {}, not '{}'", fmt::join(words, " or "), text));
      }
      return static_cast<Enumeration>(found - words.begin());
    };
    value(name, "NAME", target, parse,
          fmt::format("{}: {} (default {})", help, fmt::join(words, ", "), name_of(target)));
  }

  void flag(const std::string& name, bool& target, const std::string& help) const {
    command.add_flag(name, target, help)->group(title);
  }

  CLI::Option* add(const std::string& name, const std::string& kind,
                   const std::function<void(const std::string&)>& store,
                   const std::string& help) const {
    const auto store_or_blame = [=](const std::string& text) {
      try {
        store(text);
      } catch (const std::invalid_argument& problem) {
        throw std::invalid_argument(name + ": " + problem.what());
      }
    };
    return command.add_option_function<std::string>(name, store_or_blame, help)
        ->type_name(kind)
        ->take_last()
        ->group(title);
  }
};

void add_training_flags(CLI::App& command, Arguments& a) {
  const auto count = number<std::int64_t>(1, 1'000'000'000, "a whole number from 1 to 1000000000");
  const auto batch = number<std::int64_t>(1, 1 << 20, "a whole number from 1 to 1048576");
  const auto amount = number<double>(0, 1e30, "a number from 0 to 1e30");
  const auto fraction = number<double>(0, 1, "a number from 0 to 1");
  const auto seed = number<std::uint64_t>(0, UINT64_MAX, "a whole number of 0 or more");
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
  data.value("--points", "N", a.data_options.points, count, "Use each cloud's first N points");
  data.value("--test-area", "N", a.data_options.test_area, count, "Test on this S3DIS area");
  data.flag("--no-shuffle", a.no_shuffle, "Keep the samples' order");
  data.flag("--no-augment", a.no_augment, "Leave clouds as they are stored");

  const Group recipe{command, "Recipe (defaults are the model's)"};
  CLI::Option* epochs = recipe.value("--epochs", "N", a.epochs, count, "Passes over the data");
  recipe
      .value("--steps", "N", a.steps, count,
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
  recipe.value("--step-size", "N", a.step_epochs, count,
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
  memory.value("--tile", "N", a.trainer.tile, count, "Samples a tile (default: chosen)");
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
  const auto window = [count](const std::string& text) {
    const std::size_t dash = text.find_first_of("-:", 1);
    if (dash == std::string::npos) return Window{2, count(text) + 1};
    const Window steps{count(text.substr(0, dash)), count(text.substr(dash + 1))};
    if (steps.last < steps.first)
      throw std::invalid_argument("expected FIRST-LAST, not '" + text + "'");
    return steps;
  };
  run.value("--profile", "STEPS", a.profile, window,
            "Profile N steps after the first, or the steps FIRST-LAST");
  run.flag("--overwrite", a.overwrite, "Replace a run that is there already");
  run.flag("--json", a.json, "Print one JSON object on stdout");
}

/// `--batch_size` is `--batch-size`. Values are left alone.
void respell_flags(std::vector<std::string>& words) {
  for (std::string& word : words) {
    if (!word.starts_with("--")) continue;
    std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
  }
}

}  // namespace

std::string name_of(Optimizer optimizer) {
  return words_for(optimizer)[static_cast<int>(optimizer)];
}
std::string name_of(Schedule schedule) { return words_for(schedule)[static_cast<int>(schedule)]; }
std::string name_of(Strategy strategy) { return words_for(strategy)[static_cast<int>(strategy)]; }
std::string name_of(Precision precision) {
  return words_for(precision)[static_cast<int>(precision)];
}

std::optional<Arguments> parse_arguments(std::vector<std::string> words) {
  Arguments arguments;
  CLI::App app("Trains models that are larger than the card, at their full batch size.",
               "overspill");
  app.set_version_flag("--version", "overspill " OVERSPILL_VERSION);
  app.require_subcommand(0, 1);
  CLI::App* train = app.add_subcommand("train", "Train, then evaluate on the test split");
  add_training_flags(*train, arguments);
  train->footer(
      "Example:\n  overspill train --model dgcnn-seg --data s3dis --test-area 5 --device-memory "
      "3GiB");
  CLI::App* plan = app.add_subcommand("plan", "Say whether a model fits, how, and how much slower");
  add_training_flags(*plan, arguments);
  plan->footer(
      "Example:\n  overspill plan --model resnet50 --input-shape 224x224x3 --batch-size 256 "
      "--device-memory 3GiB");

  CLI::App* profile =
      app.add_subcommand("profile", "Run a few steps, and show where their time goes");
  add_training_flags(*profile, arguments);
  profile->footer(
      "Example:\n  overspill profile --model resnet50 --input-shape 224x224x3 --batch-size 64 "
      "--device-memory 1GiB");

  CLI::App* prepare = app.add_subcommand("prepare", "Turn raw files into HDF5 shards");
  CLI::App* images =
      prepare->add_subcommand("images", "From a folder of IDX files, as MNIST's are");
  const Group options{*images, "Options"};
  options.value("SOURCE", "DIR", arguments.source, some_text, "The folder of raw files")
      ->required();
  options.value("--out", "DIR", arguments.out, some_text, "The new data set's folder")->required();
  options.flag("--json", arguments.json, "Print one JSON object on stdout");

  respell_flags(words);
  const std::string first = words.empty() ? "" : words.front();
  if (!first.starts_with('-') && first != "train" && first != "plan" && first != "profile" &&
      first != "prepare") {
    throw std::invalid_argument(
        fmt::format("expected a command: train, plan, profile or prepare{}. See overspill --help",
                    first.empty() ? "" : ", not '" + first + "'"));
  }
  std::reverse(words.begin(), words.end());  // CLI11 takes them from the back.
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& problem) {
    throw std::invalid_argument(fmt::format("{}. See overspill {}--help", problem.what(),
                                            first.starts_with('-') ? "" : first + " "));
  }
  if (*plan) {
    arguments.command = Command::plan;
  } else if (*profile) {
    arguments.command = Command::profile;
  } else if (*images) {
    arguments.command = Command::prepare_images;
  } else if (!*train) {
    throw std::invalid_argument("expected: overspill prepare images SOURCE --out DIR");
  }
  return arguments;
}

}  // namespace overspill::cli
