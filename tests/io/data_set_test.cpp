#include "io/data_set.hpp"

#include <sys/file.h>

#include <cstdio>
#include <memory>
#include <numeric>

#include "io/src/hdf5.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;

namespace {

using Numbers = std::vector<int>;

struct Read {
  Floats data;
  std::vector<std::int32_t> labels;
};

Read read(Split& split, const std::vector<std::int64_t>& indices) {
  std::size_t floats = indices.size();
  for (const std::int64_t size : split.sample_shape()) floats *= size;
  Read result{Floats(floats),
              std::vector<std::int32_t>(indices.size() * split.labels_per_sample())};
  split.read(indices, result.data, result.labels);
  return result;
}

/// The numbers of the samples of numbered shards.
Numbers numbers(Split& split, std::vector<std::int64_t> indices = {}) {
  if (indices.empty()) {
    indices.resize(split.size());
    std::iota(indices.begin(), indices.end(), 0);
  }
  const Read all = read(split, indices);
  Numbers found;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    found.push_back(static_cast<int>(all.data[2 * i + 1]));
    CHECK(all.labels[i] == found.back() % 3);
  }
  return found;
}

}  // namespace

TEST_CASE("shards are read in natural order, the same from memory and from the files") {
  const Scratch folder;
  write_numbered_shard(folder / "ply_data_train10.h5", 4, 3);
  write_numbered_shard(folder / "ply_data_train2.H5", 0, 4);
  write_numbered_shard(folder / "ply_data_test0.h5", 7, 1);
  write_file(folder / "._ply_data_train2.h5", "a resource fork");
  for (const std::size_t cache_bytes : {0, 1 << 20}) {
    DataSet set = open_data_set(folder.path(), {.cache_bytes = cache_bytes});
    CHECK(set.classes == 3);
    CHECK(numbers(set.train) == Numbers{0, 1, 2, 3, 4, 5, 6});
    CHECK(numbers(set.train, {6, 2, 3, 4, 0, 0}) == Numbers{6, 2, 3, 4, 0, 0});
    CHECK(numbers(set.test.value()) == Numbers{7});
  }
  CHECK_FALSE(open_data_set(folder / "ply_data_train10.h5", {}).test.has_value());
}

TEST_CASE("a list gives the same set however it was saved") {
  using namespace std::string_literals;
  const Scratch folder;
  write_numbered_shard(folder / "a", 0, 1);
  write_numbered_shard(folder / "b", 1, 1);
  for (const std::string& list :
       {"b\na\n"s, "b\r\na"s, "b\ra\r"s, "\xEF\xBB\xBF b \n\n\ta\t\n\n"s,
        "# shards\n\"b\",\n\"a\",\n"s, "data/modelnet40/b\ndata\\stale\\a\n"s,
        "\xFF\xFE\x62\0\r\0\n\0\x61\0"s}) {
    CAPTURE(list);
    write_file(folder / "train_files.txt", list);
    write_file(folder / "shape_names.txt", "\xEF\xBB\xBFnight stand\r\nsofa\r\n\r\n");
    for (const auto& path : {folder.path(), folder / "train_files.txt"}) {
      DataSet set = open_data_set(path, {});
      CHECK(numbers(set.train) == Numbers{1, 0});
      CHECK(set.class_names == std::vector<std::string>{"night stand", "sofa"});
    }
  }
  write_file(folder / "train_files.txt", "a\n\nc\n");
  check_refused([&] { open_data_set(folder.path(), {}); }, {"train_files.txt", "line 3", "'c'"});
}

TEST_CASE("a shard opens while another program holds its lock") {
  const Scratch folder;
  write_numbered_shard(folder / "train.h5", 0, 2);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> other(
      std::fopen((folder / "train.h5").c_str(), "r+"), std::fclose);
  REQUIRE(flock(fileno(other.get()), LOCK_EX | LOCK_NB) == 0);
  DataSet set = open_data_set(folder.path(), {});
  CHECK(numbers(set.train) == Numbers{0, 1});
}

TEST_CASE("S3DIS is split by area") {
  const Scratch folder;
  write_numbered_shard(folder / "ply_data_all_0.h5", 0, 3);
  write_numbered_shard(folder / "ply_data_all_1.h5", 3, 2);
  write_file(folder / "all_files.txt", "indoor3d/ply_data_all_0.h5\nindoor3d/ply_data_all_1.h5\n");
  write_file(folder / "room_filelist.txt",
             "Area_1_hall_1\nArea_5_WC_1\nArea_51_WC_1\nArea_5_WC_2\nArea_1_hall_5\n");
  DataSet set = open_data_set(folder.path(), {.test_area = 5});
  CHECK(numbers(set.train) == Numbers{0, 2, 4});
  CHECK(numbers(set.test.value()) == Numbers{1, 3});
  check_mentions(open_data_set(folder.path(), {}).warnings.at(0), {"no test area"});
  check_refused([&] { open_data_set(folder.path(), {.test_area = 2}); },
                {"no room lies in Area_2"});
  write_file(folder / "room_filelist.txt", "Area_5_WC_1\n");
  check_refused([&] { open_data_set(folder.path(), {.test_area = 5}); }, {"1 rooms", "5 blocks"});
}

TEST_CASE("the first points of a cloud keep their labels, whatever the stored types") {
  const Scratch folder;
  write_hdf5(folder / "x.h5", {{"data", {2, 3, 1}, {1, 2, 3, 4, 5, 6}, Stored::float64},
                               {"label", {2, 3}, {0, 1, 9, 2, 3, 9}, Stored::int64}});
  DataSet set = open_data_set(folder / "x.h5", {.points = 2});
  const Read cloud = read(set.train, {1});
  CHECK(cloud.data == Floats{4, 5});
  CHECK(cloud.labels == std::vector<std::int32_t>{2, 3});
  check_refused([&] { open_data_set(folder / "x.h5", {.points = 4}); }, {"4 points", "[2, 3, 1]"});
}

TEST_CASE("bytes without attributes are scaled to 0-1") {
  const Scratch folder;
  write_hdf5(folder / "x.h5",
             {{"data", {1, 1, 1, 2}, {51, 255}, Stored::uint8}, {"label", {1}, {2}}});
  DataSet set = open_data_set(folder / "x.h5", {});
  CHECK(relative_error(read(set.train, {0}).data, Floats{0.2F, 1}) < 1e-6);
  check_mentions(set.warnings.at(0), {"count from 0"});
}

TEST_CASE("a bad data set is refused with its file and the cause") {
  const Scratch folder;
  const auto shard = folder / "train1.h5";
  const auto check_open = [&](std::initializer_list<std::string> phrases,
                              OpenOptions options = {}) {
    check_refused([&] { open_data_set(folder.path(), options); }, phrases);
  };
  check_open({folder.path(), "train_files.txt"});
  check_refused([&] { open_data_set(folder / "typo", {}); }, {"typo", "No such file"});

  const Array data{"data", {2, 2, 1}, {1, 2, 3, 4}};
  const Array label{"label", {2}, {0, 1}, Stored::int16};
  write_hdf5(shard, {{"points", {1}, {0}}, label});
  check_open({"train1.h5", "no data set 'data'", "label, points"});
  write_hdf5(shard, {data, {"label", {3}, {0, 0, 0}}});
  check_open({"'label' is [3]", "[2, 2, 1]"});
  write_hdf5(shard, {{"data", data.shape, data.values, Stored::int16}, label});
  check_open({"floats or uint8"});
  write_hdf5(shard, {{"data", {2, 2'000'000'000, 3}}, label});
  check_open({"a sample must have"});
  write_hdf5(shard, {{"data", data.shape}, label});
  check_open({"never written"});
  write_hdf5(shard, {data, {"label", {2}, {0, -1}, Stored::int16}});
  check_open({"sample 1", "label -1"});
  write_hdf5(shard, {data, {"label", {2}, {0.5, 1}}});
  check_open({"sample 0", "label 0.5"});

  write_hdf5(shard, {data, label});
  check_open({"sample 1", "label 1", "from 0 to 0"}, {.classes = 1});
  write_hdf5(folder / "test.h5", {{"data", {2, 1, 2}, data.values}, label});
  check_open({"test.h5", "1 x 2", "2 x 1"});
  write_file(folder / "test.h5", read_file(shard).substr(0, 2000));
  check_open({"test.h5", "truncated"});
  std::filesystem::remove(folder / "test.h5");

  write_hdf5(shard, {{"data", data.shape, {1, 2, NAN, 4}}, label});
  DataSet set = open_data_set(folder.path(), {});
  check_refused([&] { read(set.train, {0, 1}); }, {"train1.h5", "sample 1", "not finite"});

  std::filesystem::remove(shard);
  {
    hdf5::Writer later(shard, hdf5::Writer::Mode::create);
    const int three = 3;
    later.add_attribute("/", "overspill_version", H5T_NATIVE_INT, {}, &three);
    for (const char* name : {"data", "label"}) {
      later.add_data_set(name, H5T_NATIVE_INT, {1});
      later.append(name, H5T_NATIVE_INT, 1, &three);
    }
  }
  check_open({"later version"});
}

TEST_CASE(
    "a compressed shard is unpacked once, or read slowly with a warning if there is no room") {
  const Scratch folder;
  write_numbered_shard(folder / "train0.h5", 0, 9);
  Floats data(2);
  std::vector<std::int32_t> label(1);
  DataSet spooled = open_data_set(folder.path(), {.cache_bytes = 0});
  const char* before = std::getenv("TMPDIR");
  const std::string kept = before != nullptr ? before : "";
  setenv("TMPDIR", (folder / "absent").c_str(), 1);
  DataSet direct = open_data_set(folder.path(), {.cache_bytes = 0});
  kept.empty() ? unsetenv("TMPDIR") : setenv("TMPDIR", kept.c_str(), 1);
  check_mentions(direct.warnings.at(0), {"absent", "load slowly", "TMPDIR"});
  direct.train.read(Shape{4}, data, label);
  CHECK(data[0] == 4);

  spooled.train.read(Shape{0}, data, label);
  std::filesystem::remove(folder / "train0.h5");
  spooled.train.read(Shape{8}, data, label);
  CHECK(data[0] == 8);
  CHECK(label[0] == 2);
}
