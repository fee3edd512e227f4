#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "io/data_set.hpp"
#include "io/prepare.hpp"
#include "io/src/hdf5.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;
using doctest::Approx;
using overspill::PreparedData;

namespace {

using Names = std::vector<std::string>;
using Doubles = std::vector<double>;

struct Job {
  Scratch raw;
  Scratch work;
  Preparation options{{.overwrite = true}, raw.path(), work / "set"};

  [[nodiscard]] Doubles stored(const std::string& split, const char* name) const {
    const hdf5::Lock lock;
    const hdf5::Handle file = hdf5::open_file(options.out / ("ply_data_" + split + "0.h5"));
    const hdf5::Handle set(H5Dopen2(*file, name, H5P_DEFAULT));
    Doubles values(element_count(hdf5::dimensions(set)));
    REQUIRE(H5Dread(*set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0);
    return values;
  }

  /// One axis of the first training shape, in its file's coordinates.
  [[nodiscard]] Doubles restored(std::size_t axis) const {
    const Doubles data = stored("train", "data");
    const double scale = stored("train", "scale")[0];
    const double origin = stored("train", "origin")[axis];
    Doubles values;
    for (std::int64_t i = 0; i < options.points.value(); ++i)
      values.push_back(data[3 * i + axis] * scale + origin);
    return values;
  }

  [[nodiscard]] std::map<std::string, std::string> files() const {
    std::map<std::string, std::string> all;
    for (const auto& file : std::filesystem::directory_iterator(options.out))
      all[file.path().filename()] = read_file(file);
    return all;
  }
};

/// Points 5 cm apart on a floor of `width` by 1, each line ending in `rest`.
std::string floor_text(double width, double x, double y, double z, const std::string& rest) {
  std::string text;
  for (int i = 0; i <= std::lround(20 * width); ++i) {
    for (int j = 0; j <= 20; ++j)
      text += fmt::format("{:.3f} {:.3f} {} {}\n", x + i / 20.0, y + j / 20.0, z, rest);
  }
  return text;
}

}  // namespace

TEST_CASE_FIXTURE(Job, "a mesh is sampled by area, centred and scaled to the unit sphere") {
  // A triangle at z = 0, one of three times the area at z = 1, and a collinear one at z = 9.
  write_file(raw / "a/train/m.off",
             "OFF9 3 0\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n3 0 1\n0 1 1\n0 0 9\n.1 .1 9\n.3 .3 9\n3 0 1 "
             "2\n3 3 4 5\n3 6 7 8\n");
  write_file(raw / "b/train/flat.off", "OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n");
  write_file(raw / "b/test/dot.xyz",
             "510000.1 5460000.1 3\n510000.1 5460000.1 3\n510000.1 5460000.1 3\n");
  write_file(raw / "README.txt", "1 2 3\n");
  options.points = 4000;
  const PreparedData prepared = prepare_shapes(options);
  CHECK(prepared.classes == Names{"a", "b"});
  REQUIRE(prepared.skipped.size() == 2);
  check_mentions(prepared.skipped[0].path + prepared.skipped[0].reason, {"dot.xyz", "one place"});
  check_mentions(prepared.skipped[1].path + prepared.skipped[1].reason, {"flat.off", "no area"});

  const Doubles z = restored(2);
  CHECK(std::accumulate(z.begin(), z.end(), 0.0) / 4000 == Approx(0.75).epsilon(0.015));
  CHECK(*std::max_element(z.begin(), z.end()) == Approx(1));
  const Doubles x = restored(0);
  CHECK(std::accumulate(x.begin(), x.end(), 0.0) / 4000 == Approx(0.25 / 3 + 0.75).epsilon(0.02));
  const Doubles data = stored("train", "data");
  double radius = 0;
  for (std::size_t i = 0; i < data.size(); i += 3)
    radius = std::max(radius, std::hypot(data[i], data[i + 1], data[i + 2]));
  CHECK(radius == Approx(1));
  CHECK(std::abs(std::accumulate(data.begin(), data.end(), 0.0)) < 1e-3);
}

TEST_CASE_FIXTURE(
    Job, "points keep their labels and their millimetres, and farthest sampling finds the strays") {
  std::string text = "510009.001 5460000 0 53.000000\n509991.002 5460000 0 52\n";
  for (int i = 0; i < 90; ++i) text += fmt::format("510000.{:03} 5460000 0 50\n", i);
  write_file(raw / "cow.txt", text);
  options.points = 3;
  check_refused([&] { prepare_shapes(options); },
                {"cow.txt", "--label-column", "a folder for each class"});
  options.label_column = "-1";
  options.farthest_points = true;
  CHECK(prepare_shapes(options).classes == Names{"50", "52", "53"});
  const Doubles labels = stored("train", "label");
  for (std::size_t i = 0; i < 3; ++i) {
    CHECK(std::abs(restored(0)[i] - Doubles{510000, 509991.002, 510009.001}.at(labels[i])) <
          (labels[i] == 0 ? 0.1 : 1e-5));
  }
  options.points = 100;  // More than it has: each point once, then repeats.
  options.farthest_points = false;
  prepare_shapes(options);
  const Doubles x = restored(0);
  CHECK(std::set(x.begin(), x.begin() + 92).size() == 92);
}

TEST_CASE_FIXTURE(
    Job, "ShapeNet's parts are classes within their category, and its lists give the split") {
  for (const char* name : {"02691156/points/a", "02691156/points/b", "02773838/points/c"}) {
    write_file(raw / (name + std::string(".pts")), "0 0 0\n1 0 0\n");
    write_file(raw / (std::string(name).replace(9, 6, "points_label") + ".seg"), "1\n2\n");
  }
  write_file(raw / "synsetoffset2category.txt", "Airplane\t02691156\n");
  write_file(raw / "train_test_split/shuffled_val_file_list.json", R"(["shape_data/02691156/b"])");
  options.points = 2;
  const PreparedData prepared = prepare_shapes(options);
  CHECK(prepared.classes == Names{"02691156/1", "02691156/2", "02773838/1", "02773838/2"});
  CHECK(prepared.skipped.empty());
  CHECK(read_file(options.out / "test_sources.txt") == "02691156/points/b.pts\n");
}

TEST_CASE_FIXTURE(Job,
                  "the result follows from the seed, not the threads, and a stop leaves nothing") {
  for (int i = 0; i < 30; ++i)
    write_file(raw / fmt::format("c{}/{}.xyz", i % 3, i), floor_text(0.1 * (1 + i), 0, 0, 0, ""));
  options.points = 16;
  options.on_progress = [](std::int64_t done, std::int64_t) { return done < 20; };
  check_refused<std::runtime_error>([&] { prepare_shapes(options); }, {"stopped"});
  CHECK(std::filesystem::is_empty(work.path()));
  options.on_progress = nullptr;
  options.test_fraction = 0.3;
  options.threads = 1;
  prepare_shapes(options);
  CHECK(open_data_set(options.out, {}).test.value().count_labels(3) == Shape{3, 3, 3});
  const auto first = files();
  options.threads = 4;
  prepare_shapes(options);
  CHECK((files() == first));
  options.seed = 1;
  prepare_shapes(options);
  CHECK(files().at("test_sources.txt") != first.at("test_sources.txt"));
  CHECK(std::distance(std::filesystem::directory_iterator(work.path()), {}) == 1);
}

TEST_CASE_FIXTURE(Job, "S3DIS rooms become nine-channel blocks") {
  for (const std::string room : {"Area_1/office_1", "Area_2/hall_7"}) {
    write_file(raw / (room + "/Annotations/floor_1.txt"),
               floor_text(2, -7, 3, 1, "51.000000 102 255") +
                   "-7 3\x10"
                   "0 1 1 1 1 1 1\n");
    write_file(raw / (room + "/Annotations/stairs_12.txt"), floor_text(2, -7, 3, 3, "0 0 0"));
    write_file(raw / (room + "/whole.txt"), floor_text(9, 0, 0, 0, "1 1 1"));
  }
  write_file(raw / "Area_1/closet_1/Annotations/wall_1.txt", "0 0 0 1 1 1\n0.5 0.25 2 1 1 1\n");
  options.points = 64;
  options.test_area = 2;
  const PreparedData prepared = prepare_scenes(options);
  CHECK(prepared.train_samples == 3);
  CHECK(prepared.test_samples == 2);
  CHECK(prepared.classes.size() == 13);
  check_mentions(fmt::format("{}", fmt::join(prepared.warnings, "\n")),
                 {"floor_1.txt", "line 862", "'stairs'", "2 objects"});
  REQUIRE(prepared.skipped.size() == 1);
  check_mentions(prepared.skipped[0].reason, {"no block", "0.5 x 0.25 x 2", "size 1", "2 points"});
  CHECK(read_file(options.out / "room_filelist.txt") ==
        "Area_1_office_1\nArea_1_office_1\nArea_1_office_1\nArea_2_hall_7\nArea_2_hall_7\n");
  CHECK(open_data_set(options.out, {.test_area = 2}).test.value().size() == 2);

  const Doubles data = stored("test", "data");
  const Doubles labels = stored("test", "label");
  const Doubles sources = stored("test", "source_point");
  CHECK(std::set(sources.begin(), sources.end()).size() == 128);
  for (std::size_t i = 0; i < 128; ++i) {
    const auto source = static_cast<int>(sources[i]);
    const bool floor = source < 861;
    const double x = std::floor(source % 861 / 21.0) / 20;
    double least = 9;
    for (std::size_t j = i / 64 * 64; j < i / 64 * 64 + 64; ++j)
      least = std::min(least, 2 * data[9 * j + 6]);
    CHECK(labels[i] == (floor ? 1 : 12));
    CHECK((x < 1) == (i < 64));
    const Doubles expected{x - least - 0.5, data[9 * i + 1],    floor ? 0.0 : 2.0,
                           floor ? 0.2 : 0, floor ? 0.4 : 0,    floor ? 1.0 : 0.0,
                           x / 2,           source % 21 / 20.0, floor ? 0.0 : 1.0};
    CHECK(relative_error(Doubles(&data[9 * i], &data[9 * i] + 9), expected) < 1e-5);
  }
  options.test_area = 5;
  check_refused([&] { prepare_scenes(options); }, {"Area_5", "1, 2"});
}

TEST_CASE_FIXTURE(Job, "a scan in map coordinates keeps its precision, and its origin") {
  options.label_column = "3";
  options.points = 441;
  check_refused([&] { prepare_scenes(options); }, {raw.path(), "expected S3DIS rooms"});
  write_file(raw / "site.xyz", "0 0 0 1\n1 1 1 1\n");
  check_refused([&] { prepare_scenes(options); }, {"site.xyz", "no block"});
  CHECK(std::filesystem::is_empty(work.path()));

  write_file(raw / "site.xyz", floor_text(1, 510000.25, 5460000.5, 90, "6"));
  CHECK(prepare_scenes(options).classes == Names{"6"});
  CHECK(stored("train", "origin") == Doubles{510000.25, 5460000.5, 90});
  const Doubles data = stored("train", "data");
  for (std::size_t i = 1; i < data.size(); i += 9)
    CHECK(std::abs(std::remainder(data[i], 0.05)) < 1e-6);
}

TEST_CASE_FIXTURE(Job,
                  "a list beside the class folders gives the split, and other formats are listed") {
  for (const char* name : {"bed/bed_1.txt", "bed/bed_2.txt", "cup/cup_1.txt", "cup/cup_2.stl"})
    write_file(raw / name, "0,0,0\n1,0,0\n");
  write_file(raw / "modelnet10_test.txt", "bed_2\r\n");
  options.out = raw / "set";
  for (int run = 0; run < 2; ++run) {
    const PreparedData prepared = prepare_shapes(options);
    CHECK(prepared.classes == Names{"bed", "cup"});
    REQUIRE(prepared.skipped.size() == 1);
    check_mentions(prepared.skipped[0].path, {"cup_2.stl"});
    CHECK(read_file(options.out / "test_sources.txt") == "bed/bed_2.txt\n");
  }
  check_refused([&] { prepare_shapes({{}, options.out, work / "again"}); }, {"data set already"});
}

TEST_CASE_FIXTURE(Job, "a room's classes match in any case, and what is missing is said") {
  for (const std::string room : {"Area_1/a", "Area_2/b"})
    write_file(raw / (room + "/Annotations/floor_1.txt"), floor_text(1, 0, 0, 0, ""));
  write_file(options.classes_file = work / "classes.txt", "Clutter\nFloor\n");
  options.points = 2;
  options.test_area = 2;
  check_mentions(fmt::format("{}", fmt::join(prepare_scenes(options).warnings, "\n")),
                 {"no colours", "only 1 of the 2 classes"});
  CHECK(stored("train", "label") == Doubles{1, 1});
  CHECK(open_data_set(options.out, {.test_area = 2}).warnings.empty());
  check_mentions(open_data_set(options.out, {.test_area = 1}).warnings.at(0), {"may overlap"});
}
