// The flags of `prepare` and `inspect`.
#include "flags.hpp"

namespace overspill::cli {
namespace {

constexpr const char* kLabelColumnHelp =
    "Each point's label: a column, from 0 or negative from the end, or a field's name";

}  // namespace

void add_prepare_flags(const Group& flags, RawData kind) {
  Arguments& a = flags.arguments;
  PrepareOptions& p = a.preparation;
  const auto length = number<double>(1e-9, 1e9, "a length from 1e-9 to 1e9");
  const Group own = flags.under("Samples");
  own.value("SOURCE", "DIR", a.source, some_text, "The folder of raw files")->required();
  if (kind == RawData::images) {
    own.value("--size", "N", p.size, whole_number(1, 4096),
              "The side of the stored squares (default 224, or less for small images)");
    own.value("--segments", "N", p.segments, whole_number(1, 1024),
              "Take each folder of frames as a video, and store N of them");
    own.flag("--full-size", p.full_size, "Keep every pixel, and pad to the largest image");
    own.value("--masks", "DIR", p.masks, some_text,
              "A label for each pixel, from the files here. Images keep their size, unless --size "
              "is given");
  } else if (kind == RawData::volumes) {
    own.value("--masks", "DIR", p.masks, some_text,
              "The volumes' labels (default: labelsTr, in the Decathlon's layout)");
    own.value("--spacing", "MM,...", p.spacing,
              list_of(number<double>(1e-6, 1e6, "millimetres, such as 1.5 or 3,1,1")),
              "The stored voxels' size, for all axes or for z, y and x (default: the median)");
    own.value("--size", "N", p.size, whole_number(1, 1290),
              "Crop or pad to cubes of N voxels (default: pad to the largest)");
  } else {
    own.value("--points", "N", p.points, whole_number(2, 1'000'000),
              kind == RawData::shapes ? "Points a shape (default 2048)"
                                      : "Points a block (default 4096)");
    own.value("--label-column", "N", p.label_column, some_text, kLabelColumnHelp);
  }
  if (kind == RawData::shapes) {
    own.value("--sampling", "NAME", p.farthest_points, either("random", "farthest"),
              "For clouds: random or farthest (default random)");
  }
  if (kind == RawData::scenes) {
    own.value("--block-size", "M", p.block_size, length,
              "The side of a block, in the scan's units (default 1)");
    own.value("--stride", "M", p.stride, length, "Between training blocks (default half a block)");
    own.value("--colour-column", "N", p.colour_column, whole_number<int>(0, 4093),
              "The column of red, from 0, where columns have no names (default: guessed)");
    own.value("--test-area", "N", p.test_area, from_one, "Test on the rooms of Area_N");
  }
  const Group set = flags.under("Data set");
  set.value("--out", "DIR", a.out, some_text, "The new data set's folder")->required();
  set.value("--include", "GLOB", p.include, list_of(some_text),
            "Read only these paths, such as '*.ply'; '!*_small.*' means all but those")
      ->join(',');
  set.value("--test-fraction", "X", p.test_fraction,
            number<double>(0, 0.999, "a number of 0 or more, below 1"),
            "Held out if the files have no test split (default 0.2)");
  set.value("--classes-file", "FILE", p.classes_file, some_text,
            "Class names, one a line, in the order of their labels");
  set.flag("--unlabelled", p.unlabelled,
           "New data for predict: look for no classes, labels or splits");
  for (const char* flag : {"--test-fraction", "--classes-file", "--label-column", "--test-area"}) {
    if (CLI::Option* option = flags.command.get_option_no_throw(flag))
      option->excludes("--unlabelled");
  }
  set.value("--seed", "N", p.seed, any_seed, "For sampling and the split (default 0)");
  set.value("--threads", "N", p.threads, whole_number<int>(1, 1024), "By default all cores");
  set.flag("--strict", p.strict, "Stop at an unreadable file, and do not skip it");
  set.flag("--overwrite", p.overwrite, "Replace a data set that is there already");
  add_common_flags(set);
}

void add_inspect_flags(const Group& options) {
  Arguments& a = options.arguments;
  options
      .value("PATH", "PATH", a.source, some_text,
             "A data set, a raw file or folder, a weights file or a run")
      ->required();
  options.value("--preview", "FILE.png", a.inspection.preview, some_text, "Draw samples");
  options.value("--label-column", "N", a.inspection.label_column, some_text, kLabelColumnHelp);
  options.value("--test-area", "N", a.inspection.test_area, from_one,
                "Split an S3DIS set on this area");
  add_key_flags(options);
  add_common_flags(options);
}

}  // namespace overspill::cli
