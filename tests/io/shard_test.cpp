// Shards that change, are damaged, or are named so as to mislead.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/data_set.hpp"
#include "io/src/hdf5.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;

namespace {

Floats first_values(Split& split) {
  Floats data(element_count(split.sample_shape()));
  std::vector<std::int32_t> labels(split.labels_per_sample());
  split.read(Shape{0}, data, labels);
  return data;
}

struct Sizes {
  std::int64_t train = 0;
  std::int64_t test = 0;
  std::string said;
};

/// Shard i has 2^i samples, so a split's size tells which it took.
Sizes sort_by_name(const std::vector<std::string>& names, const std::string& pattern = "") {
  const Scratch folder;
  for (std::size_t i = 0; i < names.size(); ++i)
    write_numbered_shard(folder / (names[i] + ".h5"), 0, 1 << i);
  const DataSet set = open_data_set(folder / pattern, {});
  return {set.train.size(), set.test ? set.test->size() : 0,
          fmt::format("{}", fmt::join(set.warnings, "\n"))};
}

}  // namespace

TEST_CASE("a shard that changes after it was opened is refused by name, and never read") {
  const Scratch folder;
  const auto shard = folder / "train0.h5";
  write_numbered_shard(shard, 0, 6);
  const auto written = std::filesystem::last_write_time(shard) - std::chrono::hours(1);
  std::filesystem::last_write_time(shard, written);
  DataSet set = open_data_set(folder.path(), {.cache_bytes = 0});
  SUBCASE("by another file of the same shape and time") {
    write_numbered_shard(folder / "new", 3, 6);
    std::filesystem::last_write_time(folder / "new", written);
    std::filesystem::rename(folder / "new", shard);
  }
  SUBCASE("in place") { write_numbered_shard(shard, 3, 6); }
  SUBCASE("to larger samples") {
    write_hdf5(shard, {{"data", {6, 9, 9}, std::vector<double>(486)},
                       {"label", {6}, std::vector<double>(6)}});
  }
  SUBCASE("by its removal") { std::filesystem::remove(shard); }
  check_refused<ChangedData>([&] { first_values(set.train); }, {"train0.h5", "since the data set"});
  check_refused<ChangedData>([&] { static_cast<void>(set.train.fingerprint()); }, {"train0.h5"});
}

TEST_CASE("any flipped bit in a gzip shard's chunk shape is refused when the shard is opened") {
  const Scratch folder;
  write_hdf5(folder / "x.h5", {{"data", {8, 2, 5}, std::vector<double>(80, 1)},
                               {"label", {8}, std::vector<double>(8)}});
  const std::string whole = read_file(folder / "x.h5");
  const std::array<std::uint32_t, 4> chunk{3, 2, 3, sizeof(float)};
  const std::size_t at = whole.find({reinterpret_cast<const char*>(chunk.data()), sizeof chunk});
  REQUIRE(at != std::string::npos);
  for (std::size_t bit = 0; bit < 96; ++bit) {
    std::string damaged = whole;
    damaged[at + bit / 8] ^= static_cast<char>(1 << bit % 8);
    write_file(folder / "x.h5", damaged);
    CAPTURE(bit);
    check_refused([&] { open_data_set(folder / "x.h5", {}); }, {"x.h5", "'data'"});
  }
}

TEST_CASE("a flipped bit in the values of a shard of ours is found when they are read") {
  const Scratch folder;
  const Floats values{1.25F, 2.5F};
  {
    const hdf5::Lock lock;
    hdf5::Writer shard(folder / "x.h5", hdf5::Writer::Mode::create);
    shard.add_data_set("data", H5T_NATIVE_FLOAT, {2});
    shard.append("data", H5T_NATIVE_FLOAT, 1, values.data());
  }
  DataSet sound = open_data_set(folder / "x.h5", {.without_labels = true});
  CHECK(first_values(sound.train) == values);
  std::string bytes = read_file(folder / "x.h5");
  bytes.at(bytes.find({reinterpret_cast<const char*>(values.data()), 8})) ^= 1;
  write_file(folder / "x.h5", bytes);
  DataSet damaged = open_data_set(folder / "x.h5", {.without_labels = true});
  check_refused([&] { first_values(damaged.train); }, {"x.h5", "checksum"});
}

TEST_CASE("a shard's split comes from a whole word of its name, and each guess is said") {
  const auto check = [](const Sizes& sizes, std::int64_t train, std::int64_t test,
                        std::initializer_list<std::string> phrases) {
    CHECK(sizes.train == train);
    CHECK(sizes.test == test);
    CHECK_MESSAGE(sizes.said.empty() == (phrases.size() == 0), sizes.said);
    check_mentions(sizes.said, phrases);
  };
  check(sort_by_name({"train0", "train_latest", "test0"}), 3, 4, {"joined", "train_latest.h5"});
  check(sort_by_name({"latest_train", "latest_test"}), 1, 2, {});
  check(sort_by_name({"ModelNet40Train", "ModelNet40Test"}), 1, 2, {});
  check(sort_by_name({"trainset", "testset"}), 1, 2, {});
  check(sort_by_name({"mnisttrain", "mnisttest"}), 1, 2, {});
  check(sort_by_name({"train", "testpoints"}), 1, 2, {});
  check(sort_by_name({"contest_trainpts", "contest_testpts"}), 1, 2, {});
  check(sort_by_name({"latesttrain", "latesttest"}), 1, 2, {});
  check(sort_by_name({"train", "pretrain"}, "*"), 3, 0, {});
  check(sort_by_name({"train", "test", "train_august", "test_august"}), 5, 10, {"joined"});
  check(sort_by_name({"train", "latest", "constraints", "val"}), 1, 0,
        {"constraints.h5, latest.h5", "val.h5", "train_files.txt"});
  check_refused([] { sort_by_name({"train", "train_test"}); }, {"train_test.h5", "both"});

  const std::vector<std::string> variants{"training_set", "test_set", "training_set_augmented75",
                                          "test_set_augmented75"};
  check(sort_by_name(variants), 1, 2, {"training_set_augmented75.h5", "--data"});
  check(sort_by_name(variants, "*75.h5"), 4, 8, {});
  check(sort_by_name(variants, "*"), 5, 10, {});
  check_refused([&] { sort_by_name(variants, "*76.h5"); }, {"matches no"});
}

TEST_CASE("labels are read under any key and with any axes of one, and other keys are named") {
  const Scratch folder;
  const auto file = folder / "train.h5";
  write_hdf5(file, {{"points", {2, 3, 1}, {1, 2, 3, 4, 5, 6}},
                    {"label", {1, 2}, {1, 0}},
                    {"pid", {2, 1, 3}, {0, 1, 2, 3, 4, 5}, Stored::uint8}});
  write_file(folder / "classes.txt", "cup\nmug\n");
  const auto labels_of = [&](const OpenOptions& options) {
    DataSet set = open_data_set(folder.path(), options);
    Floats data(2 * element_count(set.train.sample_shape()));
    std::vector<std::int32_t> labels(2 * set.train.labels_per_sample());
    set.train.read(Shape{1, 0}, data, labels);
    return labels;
  };
  CHECK(labels_of({.data_key = "points"}) == std::vector<std::int32_t>{0, 1});
  CHECK(labels_of({.points = 2, .data_key = "points", .label_key = "pid"}) ==
        std::vector<std::int32_t>{3, 4, 0, 1});
  check_refused([&] { labels_of({}); }, {"no data set 'data'", "--data-key", "points"});
  check_refused([&] { labels_of({.data_key = "points", .label_key = "seg"}); },
                {"--label-key", "fit: label, pid"});
}
