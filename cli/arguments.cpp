#include "commands.hpp"
#include "config_file.hpp"
#include "flags.hpp"
#include "io/names.hpp"

namespace overspill::cli {
namespace {

/// `--batch_size` is `--batch-size`. Values are left alone.
void respell_flags(std::vector<std::string>& words) {
  for (std::string& word : words) {
    if (!word.starts_with("--")) continue;
    std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
  }
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](CLI::App& parent, decltype(Arguments::command) run, const char* name,
                       const char* help, const char* examples, Purpose purpose = {}) -> Group {
    CLI::App* command = parent.add_subcommand(name, help);
    command->footer(fmt::format("Examples:\n{}", examples));
    command->callback([&arguments, run, purpose] {
      arguments.command = run;
      arguments.takes_ranks = run != run_plan && run != run_prepare && run != run_inspect;
      arguments.config.purpose = purpose;
    });
    return {*command, arguments};
  };
  add_training_flags(add(app, run_train, "train", "Train, and evaluate on the test split",
                         "  overspill train --model dgcnn-seg --data s3dis --test-area 5 "
                         "--device-memory 3GiB --out run\n"
                         "  overspill train --resume --out run\n"
                         "  overspill train --model tsn-resnet50 --data ucf101 --device cuda:0,1\n"
                         "  overspill train --model resnet18 --data pets --init "
                         "resnet18.safetensors --reinit fc \\\n"
                         "    --freeze '!layer4,!fc' --lr 0.01 --epochs 5",
                         Purpose::train));
  add_training_flags(
      add(app, run_plan, "plan", "Say whether a model fits, how, and how much slower",
          "  overspill plan --model resnet50 --input-shape 224x224x3 --batch-size 256 "
          "--device-memory 3GiB\n"
          "  overspill plan --config dgcnn-seg.toml --machine gtx1050ti --sweep",
          Purpose::plan));
  add_training_flags(
      add(app, run_profile, "profile", "Run a few steps, and show where their time goes",
          "  overspill profile --model resnet50 --input-shape 224x224x3 --batch-size 64 "
          "--device-memory 1GiB",
          Purpose::profile));
  add_evaluation_flags(
      add(app, run_evaluation, "eval", "Measure accuracy, IoU and confusion on labelled data",
          "  overspill eval --run run --best\n"
          "  overspill eval --model dgcnn-cls --init dgcnn.safetensors --data modelnet_h5 --points "
          "1024",
          Purpose::eval));
  add_evaluation_flags(add(app, run_evaluation, "predict", "Write each sample's logits and label",
                           "  overspill predict --run run --data new.h5 --out labels.h5\n"
                           "  overspill predict --run run --ply rooms",
                           Purpose::predict));

  CLI::App& prepare = *app.add_subcommand("prepare", "Turn raw files into HDF5 shards");
  const auto add_kind = [&](RawData kind, const char* name, const char* help,
                            const char* examples) {
    const Group flags = add(prepare, run_prepare, name, help, examples);
    flags.command.preparse_callback([&arguments, kind](std::size_t) { arguments.raw_data = kind; });
    add_prepare_flags(flags, kind);
  };
  add_kind(RawData::images, "images",
           "From folders of images, perhaps with masks, from video frames, or from IDX files",
           "  overspill prepare images flowers --size 224 --out flowers_h5\n"
           "  overspill prepare images photos --masks masks --out photos_h5");
  add_kind(RawData::volumes, "volumes", "From NIfTI files, with a label for each voxel",
           "  overspill prepare volumes Task09_Spleen --spacing 2 --out spleen_h5");
  add_kind(RawData::shapes, "shapes", "From meshes or clouds, one a sample",
           "  overspill prepare shapes ModelNet40 --points 1024 --out modelnet_h5");
  add_kind(RawData::scenes, "scenes", "From S3DIS rooms or labelled scans, cut into blocks",
           "  overspill prepare scenes Stanford3dDataset_v1.2 --test-area 5 --out s3dis_h5");
  add_inspect_flags(add(app, run_inspect, "inspect",
                        "Describe a data set, raw file, weights file or run",
                        "  overspill inspect modelnet_h5 --preview samples.png"));
  add_doctor_flags(add(app, run_doctor, "doctor",
                       "Say what this machine can do, and what is wrong with it",
                       "  overspill doctor\n  overspill doctor --device cuda:1 --json"));
  app.footer(
      "Examples:\n  overspill doctor\n"
      "  overspill prepare shapes ModelNet40 --points 1024 --out modelnet_h5\n"
      "  overspill train --model dgcnn-cls --data modelnet_h5 --device-memory 2GiB --out run\n"
      "  overspill eval --run run --best\n"
      "Each command has its own --help.");
}

/// The command that the first words name, and their count. It is the one above if a flag follows.
std::pair<const CLI::App*, std::size_t> find_command(const CLI::App& app, const Words& words) {
  const CLI::App* command = &app;
  for (std::size_t depth = 0;; ++depth) {
    Words names;
    for (const CLI::App* inner : command->get_subcommands({})) names.push_back(inner->get_name());
    const std::string word = depth < words.size() ? words[depth] : "";
    const bool asks = word == "--help" || word == "-h" || word == "--version";
    if (names.empty() || asks) return {command, depth};
    if (std::find(names.begin(), names.end(), word) == names.end()) {
      throw std::invalid_argument(fmt::format(
          "expected {}: {}{}{}",
          depth == 0 ? "a command" : "overspill prepare KIND SOURCE --out DIR, with a kind",
          fmt::join(names, ", "), word.empty() ? "" : ", not '" + word + "'",
          io::did_you_mean(word, names)));
    }
    command = command->get_subcommand(word);
  }
}

KnownFlags flags_of(const CLI::App& command) {
  KnownFlags known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames())
      known["--" + name] = option->get_expected_min() == 0;
  }
  return known;
}

void check_flags(const Words& words, const KnownFlags& known) {
  Words names;
  for (const auto& flag : known) names.push_back(flag.first);
  for (const std::string& word : words) {
    if (word == "--") return;
    if (!word.starts_with("--")) continue;
    const std::string flag = flag_name(word);
    if (!known.contains(flag)) {
      const std::string hint = io::did_you_mean(flag == "--learning-rate" ? "--lr" : flag, names);
      throw std::invalid_argument(fmt::format("{} is not a flag of this command{}", flag,
                                              hint.empty() ? "; --help lists them" : hint));
    }
    // CLI11 would take the next flag as its value.
    if (word == flag + "=") throw std::invalid_argument(flag + ": its value is empty");
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(Words words) {
  Arguments arguments;
  CLI::App app("Trains models that are larger than the card, at their full batch size.",
               "overspill");
  app.set_version_flag("--version", "overspill " OVERSPILL_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, arguments);

  respell_flags(words);
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const auto [command, depth] = find_command(app, words);
  const KnownFlags known = flags_of(*command);
  check_flags(words, known);
  add_config_flags(words, depth, known);
  // A resumed run may have these among its stored flags, so `run_train` checks them.
  if (command->get_name() == "train" && given_value(words, "--resume") &&
      !given_value(words, "--help")) {
    for (const char* stored : {"--model", "--data"})
      app.get_subcommand("train")->get_option(stored)->required(false);
  }
  const std::string name = fmt::format("{}", fmt::join(words.begin(), words.begin() + depth, " "));
  std::reverse(words.begin(), words.end());  // CLI11 takes them from the back.
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& problem) {
    throw std::invalid_argument(
        fmt::format("{}. See overspill {}--help", problem.what(), name.empty() ? "" : name + " "));
  }
  return arguments;
}

}  // namespace overspill::cli
