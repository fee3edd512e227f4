#include "config_file.hpp"
#include "flags.hpp"

namespace overspill::cli {
namespace {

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
  const auto add_kind = [&](RawData kind, const char* name, const char* help, const char* example) {
    CLI::App* command = prepare->add_subcommand(name, help);
    add_prepare_flags(*command, kind, arguments);
    command->footer(fmt::format("Example:\n  overspill prepare {} {}", name, example));
    command->callback([&arguments, kind] {
      arguments.command = Command::prepare;
      arguments.raw_data = kind;
    });
  };
  add_kind(RawData::images, "images",
           "From folders of JPEG and PNG files or of video frames, or from IDX files",
           "flowers --size 224 --out flowers_h5");
  add_kind(RawData::shapes, "shapes", "From meshes or clouds, one a sample",
           "ModelNet40 --points 1024 --out modelnet_h5");
  add_kind(RawData::scenes, "scenes", "From S3DIS rooms or labelled scans, cut into blocks",
           "Stanford3dDataset_v1.2 --test-area 5 --out s3dis_h5");
  CLI::App* inspect =
      app.add_subcommand("inspect", "Describe a data set, raw file, weights file or run");
  add_inspect_flags(*inspect, arguments);
  inspect->footer("Example:\n  overspill inspect modelnet_h5 --preview samples.png");

  respell_flags(words);
  const std::string first = words.empty() ? "" : words.front();
  if (!first.starts_with('-') &&
      app.get_subcommands([&](CLI::App* command) { return command->get_name() == first; })
          .empty()) {
    throw std::invalid_argument(fmt::format(
        "expected a command: train, plan, profile, prepare or inspect{}. See overspill --help",
        first.empty() ? "" : ", not '" + first + "'"));
  }
  const bool has_kind =
      first == "prepare" && words.size() > 1 &&
      !prepare->get_subcommands([&](CLI::App* command) { return command->get_name() == words[1]; })
           .empty();
  if (has_kind || (first != "prepare" && !first.starts_with('-'))) {
    const CLI::App* command =
        has_kind ? prepare->get_subcommand(words[1]) : app.get_subcommand(first);
    add_config_flags(words, has_kind ? 2 : 1, [&](const std::string& flag) -> std::optional<bool> {
      const CLI::Option* option = command->get_option_no_throw(flag);
      return option != nullptr ? std::optional(option->get_expected_min() == 0) : std::nullopt;
    });
  }
  for (const std::string& word : words) {
    // CLI11 would take the next flag as its value.
    if (word.starts_with("--") && word.find('=') == word.size() - 1)
      throw std::invalid_argument(word.substr(0, word.size() - 1) + ": its value is empty");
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
  } else if (*inspect) {
    arguments.command = Command::inspect;
  } else if (!*train && !has_kind) {
    throw std::invalid_argument(
        "expected: overspill prepare images|shapes|scenes SOURCE --out DIR");
  }
  return arguments;
}

}  // namespace overspill::cli
