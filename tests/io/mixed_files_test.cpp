// Raw folders that hold more than their samples.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/data_set.hpp"
#include "io/prepare.hpp"
#include "io/src/images/image.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;
using overspill::PreparedData;

namespace {

struct MixedFolder {
  Scratch raw;
  Scratch work;
  Preparation options{
      {.points = 150, .test_fraction = 0, .overwrite = true}, raw.path(), work / "set"};
  PreparedData prepared;
  Floats data;  ///< Of the first sample, as are the labels.
  std::vector<std::int32_t> labels;

  /// Returns the warnings.
  std::string run(PreparedData (*prepare)(const Preparation&)) {
    prepared = prepare(options);
    DataSet set = open_data_set(options.out, {.for_evaluation = true});
    data.resize(element_count(set.train.sample_shape()));
    labels.resize(set.train.labels_per_sample());
    set.train.read(Shape{0}, data, labels);
    return fmt::format("{}", fmt::join(prepared.warnings, "\n"));
  }

  void check_colours(const Floats& expected) const {
    for (std::size_t i = 0; i < data.size(); i += 9)
      CHECK(relative_error(Floats(&data[i + 3], &data[i + 6]), expected) < 1e-6);
  }

  void write_image(const std::string& name, bool is_flat) const {
    Image image{16, 16, std::vector<std::uint8_t>(768, 1)};
    std::minstd_rand random(name.size());
    for (std::uint8_t& value : image.pixels) value = is_flat ? value : random();
    write_file(raw / name, encode_png(image));
  }
};

/// 150 points in one block. The odd ones, which are those at z = 1, end in `odd`.
std::string rows(const std::string& even, const std::string& odd) {
  std::string text;
  for (int i = 0; i < 150; ++i)
    text += fmt::format("{} {} {} {}\n", i / 200.0, i % 7 / 8.0, i % 2, i % 2 == 0 ? even : odd);
  return text;
}

std::string ply_of(const std::vector<std::string>& properties, const std::string& body) {
  return fmt::format(
      "ply\nformat ascii 1.0\nelement vertex 150\nproperty float x\nproperty float y\n"
      "property float z\nproperty {}\nend_header\n{}",
      fmt::join(properties, "\nproperty "), body);
}

}  // namespace

TEST_CASE_FIXTURE(MixedFolder,
                  "ScanNet's labels come from one file, and its colours from the other") {
  std::vector<std::string> properties{"uchar red", "uchar green", "uchar blue"};
  const std::string camera = ply_of(properties, rows("51 102 204", "51 102 204"));
  properties.emplace_back("ushort label");
  write_file(raw / "scene/a.labels.ply", ply_of(properties, rows("0 9 0 0", "255 0 0 1")));
  check_mentions(run(prepare_scenes), {"colours show its labels"});
  check_colours({0, 0, 0});

  write_file(raw / "scene/a.ply", camera);
  options.strict = true;
  CHECK(run(prepare_scenes).empty());
  CHECK(prepared.train_samples == 1);
  check_colours({0.2F, 0.4F, 0.8F});
  for (std::size_t i = 0; i < labels.size(); ++i) CHECK(labels[i] == data[9 * i + 2]);

  std::filesystem::rename(raw / "scene/a.labels.ply", raw / "scene/a.ply");
  check_mentions(run(prepare_scenes), {"read the labels off its input"});
}

TEST_CASE_FIXTURE(MixedFolder,
                  "columns that may be an intensity and colours are named, with their flag") {
  write_file(raw / "a.txt", rows("255 51 102 204", "255 51 102 204"));
  std::string point_labels;
  for (int i = 0; i < 150; ++i) point_labels += i % 2 == 0 ? "0\n" : "1\n";
  write_file(raw / "a.labels", point_labels);
  check_mentions(run(prepare_scenes), {"columns 3 to 5", "--colour-column 4"});
  check_colours({1, 0.2F, 0.4F});
  options.colour_column = 4;
  CHECK(run(prepare_scenes).empty());
  check_colours({0.2F, 0.4F, 0.8F});
  write_file(raw / "a.txt", rows("0.5 0.2 0.4 0.8", "0.5 0.2 0.4 0.8"));
  CHECK(run(prepare_scenes).empty());
  check_colours({0.2F, 0.4F, 0.8F});
  options.colour_column.reset();
  check_mentions(run(prepare_scenes), {"columns 3 to 5", "--colour-column 4"});
  options.colour_column = 5;
  check_refused([&] { run(prepare_scenes); }, {"--colour-column 5", "of its 7"});
}

TEST_CASE_FIXTURE(MixedFolder, "points with NaN for a label are left out, and the scan is kept") {
  std::string body = rows("4", "7");
  body.replace(body.find("4\n"), 1, "nan");
  SUBCASE("in a PLY file") { write_file(raw / "a.ply", ply_of({"float scalar_Label"}, body)); }
  SUBCASE("in a table") { write_file(raw / "a.txt", "x y z label\n" + body); }
  SUBCASE("in a file of labels") {
    write_file(raw / "a.xyz", rows("", ""));
    std::string point_labels = "nan\n";
    for (int i = 1; i < 150; ++i) point_labels += i % 2 == 0 ? "4\n" : "7\n";
    write_file(raw / "a.seg", point_labels);
  }
  for (const auto prepare : {prepare_shapes, prepare_scenes}) {
    check_mentions(run(prepare), {"1 of its points have NaN"});
    CHECK(prepared.classes == std::vector<std::string>{"4", "7"});
  }
  for (std::size_t i = 0; i < labels.size(); ++i) CHECK(labels[i] == data[9 * i + 2]);
}

TEST_CASE_FIXTURE(MixedFolder,
                  "one shape in two formats is one sample, and copies are pointed out") {
  for (const char* name : {"cup/a.xyz", "cup/a.txt", "cup/b.txt", "cup/b_2.txt"})
    write_file(raw / name, rows("", ""));
  write_file(raw / "cup/b.ply", "damaged");
  check_mentions(run(prepare_shapes), {"1 files", "cup/a.txt beside cup/a.xyz", "--include"});
  CHECK(read_file(options.out / "train_sources.txt") == "cup/a.xyz\ncup/b.txt\ncup/b_2.txt\n");
  write_file(raw / "cup/b_small.txt", rows("", ""));
  check_mentions(run(prepare_shapes), {"named as copies", "cup/b_small.txt beside cup/b."});
  options.include = {"*.txt", "!*_small.*"};
  CHECK(run(prepare_shapes).empty());
  CHECK(read_file(options.out / "train_sources.txt") == "cup/a.txt\ncup/b.txt\ncup/b_2.txt\n");
  options.include = {"*.las"};
  check_refused([&] { run(prepare_shapes); }, {"--include matches none"});
}

TEST_CASE_FIXTURE(MixedFolder, "masks are no class and no samples, but photographs of masks are") {
  SUBCASE("a segmentation set") {
    write_image("images/1.png", false);
    write_image("masks/1.png", true);
    check_refused([&] { run(prepare_images); },
                  {"segmentation set", "masks/1.png", "--include '*'"});
    options.include = {"*"};
    run(prepare_images);
    CHECK(prepared.classes.size() == 2);
  }
  SUBCASE("masks among the classes") {
    for (const char* name : {"benign/a.png", "malignant/images/b.png"}) write_image(name, false);
    for (const char* name : {"benign/a_mask.png", "benign/a_mask_1.png", "malignant/masks/b.png"})
      write_image(name, true);
    check_mentions(run(prepare_images), {"3 files", "masks", "left out"});
    CHECK(prepared.train_samples == 2);
  }
  SUBCASE("masks that are named unlike their images") {
    for (const char* name : {"img/0_sat.png", "img/1_sat.png"}) write_image(name, false);
    for (const char* name : {"ann/a0.png", "ann/a1.png"}) write_image(name, true);
    check_refused([&] { run(prepare_images); }, {"segmentation set", "ann/a0.png"});
    write_image("img/2_sat.png", false);
    check_mentions(run(prepare_images), {"2 files", "may be masks"});
  }
  SUBCASE("drawings") {
    for (const char* name : {"face/1.png", "hat/1.png", "mask/1.png"}) write_image(name, true);
    check_mentions(run(prepare_images), {"may be masks"});
    CHECK(prepared.classes.size() == 3);
  }
  SUBCASE("faces") {
    for (const char* name : {"mask/1.png", "bare/1.png"}) write_image(name, false);
    run(prepare_images);
    CHECK(prepared.classes == std::vector<std::string>{"bare", "mask"});
  }
}

TEST_CASE_FIXTURE(MixedFolder, "a test split of which nothing can be read is pointed out") {
  write_file(raw / "train/a.txt", "x y z label\n" + rows("0", "1"));
  write_file(raw / "test/b.txt", "axisAlignment = 1 0 0");
  check_mentions(run(prepare_scenes), {"every file of the test split was skipped"});
}

TEST_CASE_FIXTURE(MixedFolder, "a split's word inside another word names no split") {
  options.test_fraction.reset();
  SUBCASE("of a folder") {
    for (const char* name : {"latest_train/cup/a.xyz", "latest_test/cup/b.xyz"})
      write_file(raw / name, rows("", ""));
    run(prepare_shapes);
    CHECK(prepared.classes == std::vector<std::string>{"cup"});
    CHECK(prepared.test_samples == 1);
  }
  SUBCASE("of a list") {
    for (const char* name : {"cup/a.xyz", "cup/b.xyz"}) write_file(raw / name, rows("", ""));
    write_file(raw / "latest.txt", "a\n");
    check_mentions(run(prepare_shapes), {"there is no test split"});
  }
}

TEST_CASE_FIXTURE(MixedFolder,
                  "all_files.txt counts from the parent folder, and the set can move") {
  write_file(raw / "a.txt", "x y z label\n" + rows("0", "1"));
  run(prepare_scenes);
  CHECK(read_file(options.out / "all_files.txt") == "set/ply_data_train0.h5\n");
  std::filesystem::rename(options.out, work / "moved");
  CHECK(open_data_set(work / "moved/all_files.txt", {}).train.size() == 1);
}
