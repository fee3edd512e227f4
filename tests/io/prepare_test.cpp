#include "io/prepare.hpp"

#include <zlib.h>

#include "io/data_set.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;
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
    check_refused([&] { prepare_idx_images(raw.path(), out); }, phrases);
    CHECK(std::filesystem::is_empty(work.path()));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Source, "IDX files become a standardised data set") {
  const Prepared prepared = prepare_idx_images(raw.path(), out / "");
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

  check_refused([&] { prepare_idx_images(raw.path(), out); }, {"already"});
  CHECK(open_data_set(out, {}).train.size() == 2);
}

TEST_CASE_FIXTURE(Source, "bad IDX files are named, and leave nothing behind") {
  check_refused([&] { prepare_idx_images(work.path(), out); }, {work.path(), "expected IDX files"});
  write_file(labels, idx_file({3}, "abc"));
  check_fails({"train-labels", "3 labels for 2 images"});
  write_file(labels, idx_file({2}, "a"));
  check_fails({"train-labels", "cut short"});
  write_file(labels, idx_file({2}, "abc"));
  check_fails({"more than the 2 items"});
  write_file(labels, "<html>Not found</html>");
  check_fails({"not an IDX file"});
  const std::string packed = read_file(images);
  write_file(images, packed.substr(0, packed.size() - 3));
  check_fails({"train-images", "cut short"});
  write_file(images, idx_file({1, 1'000'000'000, 1'000'000'000}, ""));
  check_fails({"limit"});
  std::filesystem::remove(labels);
  check_fails({"train-images", "no file of labels"});
}
