#include "io/prepare.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include "io/data_set.hpp"
#include "io/src/images/image.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;
using overspill::PreparedData;
using namespace std::string_literals;

namespace {

void write_gzipped(const std::filesystem::path& path, const std::string& content) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, content.data(), content.size());
  gzclose(file);
}

struct Source {
  Scratch raw;
  Scratch work;
  std::filesystem::path out = work / "set";
  std::filesystem::path images = raw / "train-images-idx3-ubyte.gz";
  std::filesystem::path labels = raw / "train-labels.idx1-ubyte";

  Source() {
    write_gzipped(images, idx_file({2, 1, 2}, "\x00\xff\x00\xff"s));
    write_file(labels, idx_file({2}, "\x02\x00"s));
    write_file(raw / "T10K-IMAGES-IDX3-UBYTE", idx_file({1, 1, 2}, "\xff\x00"s));
    write_file(raw / "t10k-labels-idx1-ubyte", idx_file({1}, "\x01"));
    write_gzipped(raw / "t10k-labels-idx1-ubyte.gz", idx_file({1}, "\x01"));
    write_file(raw / "README.md", "not data");
  }

  void check_fails(std::initializer_list<std::string> phrases) const {
    check_refused([&] { prepare_images({{}, raw.path(), out}); }, phrases);
    CHECK(std::filesystem::is_empty(work.path()));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Source, "IDX files become a standardised data set") {
  const PreparedData prepared = prepare_images({{}, raw.path(), out / ""});
  CHECK(prepared.train_samples == 2);
  CHECK(prepared.test_samples == 1);
  CHECK(read_file(out / "classes.txt") == "0\n1\n2\n");

  DataSet set = open_data_set(out, {});
  CHECK(set.train.sample_shape() == Shape{1, 2, 1});
  CHECK(set.scaling.mean == Floats{0.5F});
  Floats pixels(2);
  std::vector<std::int32_t> label(1);
  set.test.value().read(std::vector<std::int64_t>{0}, pixels, label);
  CHECK(relative_error(pixels, Floats{1, -1}) < 1e-6);
  CHECK(label[0] == 1);

  check_refused([&] { prepare_images({{}, raw.path(), out}); }, {"already"});
  CHECK(open_data_set(out, {}).train.size() == 2);
}

TEST_CASE_FIXTURE(Source, "bad IDX files are named, and leave nothing behind") {
  check_refused(
      [&] {
        prepare_images({{}, work.path(), out});
      },
      {work.path(), "expected IDX files"});
  write_file(labels, idx_file({3}, "abc"));
  check_fails({"train-labels", "3 labels for 2 images"});
  write_file(labels, idx_file({2}, "a"));
  check_fails({"train-labels", "cut short"});
  write_file(labels, idx_file({2}, "abc"));
  check_fails({"more than the 2 items"});
  write_file(labels, "<html>Not found</html>");
  check_fails({"not an IDX file"});
  write_file(labels, idx_file({2}, "ab"));
  const std::string packed = read_file(images);
  write_file(images, packed.substr(0, packed.size() - 3));
  check_fails({"train-images", "cut short"});
  write_file(images, idx_file({1, 1'000'000'000, 1'000'000'000}, ""));
  check_fails({"limit"});
  std::filesystem::remove(labels);
  check_fails({"train-images", "no file of labels"});
}

TEST_CASE_FIXTURE(Source, "IDX labels from 1 are mapped, and images can be scaled") {
  write_file(labels, idx_file({2}, "\x07\x01"));
  CHECK(prepare_images({{.size = 4}, raw.path(), out}).classes ==
        std::vector<std::string>{"1", "7"});
  CHECK(open_data_set(out, {}).train.sample_shape() == Shape{4, 4, 1});
}

namespace {

std::string grey_png(int level, std::int64_t width = 6) {
  return encode_png({4, width, std::vector<std::uint8_t>(4 * width * 3, level)});
}

}  // namespace

TEST_CASE("folders of images keep their labels whatever litter lies among them") {
  const Scratch raw;
  const Scratch work;
  write_file(raw / "wrapper/train/10/a.PNG", grey_png(0));
  write_file(raw / "wrapper/train/2/deep/b.JPEG", grey_png(255, 3));
  write_file(raw / "wrapper/train/#3/broken.jpg", "<html>");
  write_file(raw / "wrapper/val/10/c.png", grey_png(51));
  for (const char* litter :
       {".DS_Store", "wrapper/train/.ipynb_checkpoints/a.png", "wrapper/train/2/Thumbs.db",
        "__MACOSX/train/1/a.png", "wrapper/train/README.md", "wrapper/train/2/._b.JPEG"}) {
    write_file(raw / litter, grey_png(9));
  }
  Preparation options{{.size = 2}, raw.path(), work / "set"};
  const PreparedData prepared = prepare_images(options);
  CHECK(prepared.classes == std::vector<std::string>{"#3", "2", "10"});
  REQUIRE(prepared.skipped.size() == 1);
  check_mentions(prepared.skipped[0].path, {"broken.jpg"});

  DataSet set = open_data_set(options.out, {});
  CHECK(set.class_names == prepared.classes);
  CHECK(set.train.count_labels(3) == Shape{0, 1, 1});
  CHECK(set.test.value().count_labels(3) == Shape{0, 0, 1});
  CHECK(set.scaling.deviation == Floats(3, 0.5F));
  Floats pixels(12);
  std::vector<std::int32_t> label(1);
  set.test->read(Shape{0}, pixels, label);
  CHECK(relative_error(pixels, Floats(12, -0.6F)) < 1e-6);

  options.overwrite = true;
  options.strict = true;
  check_refused([&] { prepare_images(options); }, {"broken.jpg"});
  CHECK(open_data_set(options.out, {}).train.size() == 2);
  options.strict = false;
  write_file(options.classes_file = work / "order.txt",
             "\xef\xbb\xbf"
             "10\r\nunused\r\n2\r\n\"#3\"\r\n");
  CHECK(prepare_images(options).classes == std::vector<std::string>{"10", "unused", "2", "#3"});
  CHECK(open_data_set(options.out, {}).train.count_labels(4) == Shape{1, 0, 1, 0});
  write_file(options.classes_file, "10\n");
  check_refused([&] { prepare_images(options); }, {"order.txt", "lacks the class"});
  write_file(options.out / "notes.txt", "mine");
  check_refused(
      [&] {
        prepare_images({{.overwrite = true}, raw.path(), options.out});
      },
      {"notes.txt", "not replaced"});
}

TEST_CASE("a folder of frames gives the middle one of each segment, in natural order") {
  const Scratch raw;
  const Scratch work;
  for (int frame = 0; frame < 12; ++frame)
    write_file(raw / ("jump/v1/img_" + std::to_string(frame) + ".png"), grey_png(frame));
  write_file(raw / "run/v2/only.png", grey_png(100));
  prepare_images({{.size = 1, .segments = 3, .test_fraction = 0}, raw.path(), work / "set"});
  DataSet set = open_data_set(work / "set", {});
  CHECK(set.train.sample_shape() == Shape{3, 1, 1, 3});
  Floats pixels(18);
  std::vector<std::int32_t> labels(2);
  set.train.read(Shape{0, 1}, pixels, labels);
  Floats levels;
  for (std::size_t i = 0; i < 18; i += 3)
    levels.push_back(
        std::round(255 * (pixels[i] * set.scaling.deviation[0] + set.scaling.mean[0])));
  CHECK(levels == Floats{2, 6, 10, 100, 100, 100});
  CHECK(labels == std::vector{0, 1});
}

TEST_CASE("classes and splits are found in the layouts that sets are published in") {
  using Paths = std::vector<std::string>;
  const auto prepare = [](const Paths& files) {
    const Scratch raw;
    for (const std::string& file : files) write_file(raw / file, grey_png(0));
    const Preparation options{
        {.size = 1, .test_fraction = 0, .overwrite = true}, raw.path(), raw / "set"};
    prepare_images(options);  // So the second run also finds this set among its sources.
    const PreparedData prepared = prepare_images(options);
    return fmt::format("{}: {} + {} - {}", fmt::join(prepared.classes, " "), prepared.train_samples,
                       prepared.test_samples, prepared.skipped.size());
  };
  CHECK(prepare({"training_set/a/1.png", "training_set/b/2", "test_set/a/3.png"}) ==
        "a b: 2 + 1 - 0");
  CHECK(prepare({"seg_train/seg_train/a/1.png", "seg_train/seg_train/b/2.png",
                 "seg_test/seg_test/b/3.png", "seg_pred/seg_pred/4.png"}) == "a b: 2 + 1 - 1");
  CHECK(prepare({"x/train/a/1.png", "x/train/b/2.png", "x/test/a/3.png", "docs/4.png"}) ==
        "a b: 2 + 1 - 1");
  CHECK(prepare({"a/train/1.png", "a/test/2.png", "b/3.png"}) == "a b: 2 + 1 - 0");
  CHECK(prepare({"test_tube/1.png", "train_station/2.png"}) ==
        "test_tube train_station: 2 + 0 - 0");
  CHECK(prepare({"bus/1.png", "train/2.png"}) == "bus train: 2 + 0 - 0");
  CHECK(prepare({"bus/train/1.png", "train/train/2.png", "train/val/3.png"}) ==
        "bus train: 2 + 1 - 0");
  CHECK(prepare({"train/bus/1.png", "train/train/2.png", "val/bus/3.png"}) ==
        "bus train: 2 + 1 - 0");
  check_refused(
      [&] {
        prepare({"train/cat/1.png", "test/Cat/2.png"});
      },
      {"share no class", "'Cat'"});
  check_refused(
      [&] {
        prepare({"train/a/images/1.png", "train/b/images/2.png", "val/images/3.png"});
      },
      {"share no class", "'images'"});
}
