// eval, predict, doctor, and what helps a user who mistypes.
#include <fmt/format.h>

#include <cstring>

#include "io/src/geometry/geometry.hpp"
#include "io/src/hdf5.hpp"
#include "support/command.hpp"

using namespace overspill::test;

namespace {

Array read_array(const std::filesystem::path& path, const char* name) {
  using namespace overspill::io::hdf5;
  const Lock lock;
  const Handle file = open_file(path);
  const Handle set(H5Dopen2(*file, name, H5P_DEFAULT));
  Array array{name, dimensions(set)};
  array.values.resize(H5Sget_simple_extent_npoints(*Handle(H5Dget_space(*set))));
  REQUIRE(H5Dread(*set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()) >=
          0);
  return array;
}

Finished on_device(const Scratch& folder, const std::string& words) {
  return shell(folder, "overspill " + words + " --json --device " + test_device());
}

}  // namespace

TEST_CASE("eval and predict agree with training and with each other, under the least budget") {
  const Scratch folder;
  write_clouds(folder / "data");
  const auto trained = on_device(folder,
                                 "train --model dgcnn-seg --data data --k 3 --classes 3 "
                                 "--batch-size 4 --steps 9 --out run")
                           .json();
  const auto whole = on_device(folder, "eval --run run").json();
  for (const char* key : {"samples", "accuracy", "mean_class_accuracy", "miou", "confusion"})
    CHECK(whole[key] == trained["eval"][key]);
  CHECK(whole["class_iou"][2].is_null());
  check_mentions(shell(folder, "overspill eval --run run").out, {"n/a", "confusion"});
  CHECK(on_device(folder, "eval --run run --split train").json()["samples"] == 14);

  const std::string budget = " --device-memory " + whole["plan"]["minimum_device_bytes"].dump();
  const Array labels = read_array(folder / "data/test.h5", "label");
  write_hdf5(folder / "unlabelled.h5", {read_array(folder / "data/test.h5", "data")});
  const std::string predict =
      "predict --model dgcnn-seg --k 3 --init run/model.safetensors --data unlabelled.h5 --out "
      "out.h5";
  CHECK(on_device(folder, predict + budget).json()["plan"]["device_bytes"] <=
        whole["plan"]["minimum_device_bytes"]);
  const Array logits = read_array(folder / "out.h5", "logits");
  const Array chosen = read_array(folder / "out.h5", "label");
  CHECK(logits.shape == std::vector<std::int64_t>{5, 12, 3});
  REQUIRE(chosen.shape == labels.shape);
  std::vector confusion(3, std::vector<int>(3));
  for (std::size_t i = 0; i < chosen.values.size(); ++i) {
    const double* row = &logits.values[3 * i];
    CHECK(chosen.values[i] == std::max_element(row, row + 3) - row);
    ++confusion[std::lround(labels.values[i])][std::lround(chosen.values[i])];
  }
  CHECK(whole["confusion"] == confusion);

  on_device(folder, predict).check(2, {"out.h5", "--overwrite"});
  on_device(folder, "predict --run run").check(2, {"--out FILE.h5"});
  on_device(folder, "eval --run run --data unlabelled.h5").check(2, {"no data set 'label'"});
  on_device(folder, "eval --data data").check(2, {"--run DIR"});
  on_device(folder, "eval --run run --device-memory 1").check(3, {"least that works"});

  Array marked = labels;
  std::fill_n(marked.values.begin(), 12, 255);
  write_hdf5(folder / "marked/test.h5", {read_array(folder / "data/test.h5", "data"), marked});
  on_device(folder, "eval --run run --data marked").check(2, {"label 255", "--ignore-label 255"});
  int counted = 0;
  const auto partial = on_device(folder, "eval --run run --data marked --ignore-label 255").json();
  for (const auto& row : partial["confusion"])
    counted += row[0].get<int>() + row[1].get<int>() + row[2].get<int>();
  CHECK(counted == 48);
}

TEST_CASE("eval takes the run's scaling, and matches classes by name") {
  const Scratch folder;
  prepare_stripes(folder);
  write_file(folder / "data/classes.txt", "left\nright\n");
  CHECK(on_device(folder,
                  "train --model convnet --data data --batch-size 16 --steps 30 --lr 0.02 "
                  "--class-weights balanced --out run")
            .json()["eval"]["accuracy"] == 1);
  CHECK(nlohmann::json::parse(read_file(folder / "run/settings.json"))["class_weights"][1] ==
        33.0 / 32);
  Array labels = read_array(folder / "data/images_test0.h5", "label");
  for (double& label : labels.values) label = 1 - label;
  Array pixels = read_array(folder / "data/images_test0.h5", "data");
  pixels.type = Stored::uint8;
  write_hdf5(folder / "other/test.h5", {pixels, labels});
  write_file(folder / "other/classes.txt", "right\nleft\n");
  CHECK(on_device(folder, "eval --run run --data other").json()["confusion"] ==
        std::vector<std::vector<int>>{{5, 0}, {0, 4}});
  for (const std::string data : {"data", "other"})
    CHECK(
        on_device(folder, fmt::format("predict --run run --data {0} --out {0}.h5", data)).status ==
        0);
  CHECK(read_array(folder / "other.h5", "logits").values ==
        read_array(folder / "data.h5", "logits").values);

  write_file(folder / "other/classes.txt", "rigth\nleft\n");
  on_device(folder, "eval --run run --data other")
      .check(2, {"class 'rigth'", "did you mean 'right'?"});
  on_device(folder, "predict --run run --ply clouds").check(2, {"labels each point"});
}

TEST_CASE("a scan's blocks come back as one coloured PLY, with each point where it was") {
  const Scratch folder;
  std::string scan;
  for (int i = 0; i < 800; ++i)
    scan += fmt::format("{} {} {} 9 9 9 {}\n", 510000 + 0.05 * (i % 40),
                        5460000 + 0.05 * std::floor(i / 40.0), i % 3, i % 3);
  for (const char* name : {"raw/train/a.txt", "raw/test/hall.txt"}) write_file(folder / name, scan);
  CHECK(shell(folder, "overspill prepare scenes raw --label-column 6 --points 32 --out data")
            .status == 0);
  CHECK(on_device(folder, "train --model dgcnn-seg --data data --k 3 --steps 1 --out run").status ==
        0);
  CHECK(shell(folder, "overspill prepare scenes raw --unlabelled --points 32 --out new").status ==
        0);
  CHECK(shell(folder, "overspill inspect new --json").json()["samples"]["test"] == 4);
  CHECK(on_device(folder, "predict --run run --data new --ply all").json()["samples"] == 4);
  for (const std::string kind : {"shapes raw", "images photos"}) {
    if (kind == "images photos")
      CHECK(shell(folder, "mkdir photos && overspill inspect new --preview photos/a.png").status ==
            0);
    CHECK(
        shell(folder, "overspill prepare " + kind + " --unlabelled --out other --overwrite --json")
            .json()["samples"]["train"] == 0);
  }
  on_device(folder, "predict --run run --out data/ply_data_test0.h5 --overwrite")
      .check(2, {"a shard of the data"});
  CHECK(on_device(folder, "predict --run run --ply rooms --out out.h5").json()["samples"] == 2);
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder / "rooms");
  check_mentions(file.filename(), {"hall.ply"});
  const overspill::io::Geometry room =
      overspill::io::read_geometry(file, {.label_column = "label"});
  const std::vector<double> sources =
      read_array(folder / "data/ply_data_test0.h5", "source_point").values;
  const std::vector<double> labels = read_array(folder / "out.h5", "label").values;
  REQUIRE(room.points.size() == sources.size());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    CHECK(std::abs(room.points[i][0] - (510000 + 0.05 * std::fmod(sources[i], 40))) < 1e-5);
    CHECK(std::abs(room.points[i][1] - (5460000 + 0.05 * std::floor(sources[i] / 40))) < 1e-5);
    CHECK(room.labels[i] == labels[i]);
    CHECK((room.colours[i] == room.colours[0]) == (labels[i] == labels[0]));
  }
}

TEST_CASE("a shape's predictions come back at its own place and size") {
  const Scratch folder;
  for (const int size : {40, 3}) {
    std::string shape;
    for (int i = 0; i < 8; ++i)
      shape += fmt::format("{} {} 7 {}\n", 100 + size * i, size * (i % 2), i % 2);
    write_file(folder / fmt::format("raw/{}.txt", size), shape);
  }
  CHECK(
      shell(folder, "overspill prepare shapes raw --label-column 3 --points 8 --out data").status ==
      0);
  CHECK(on_device(folder, "train --model dgcnn-seg --data data --k 3 --steps 1 --out run").status ==
        0);
  CHECK(on_device(folder, "predict --run run --ply shapes").status == 0);
  for (const int size : {40, 3}) {
    auto points = overspill::io::read_geometry(folder / fmt::format("shapes/{}.ply", size)).points;
    std::sort(points.begin(), points.end());
    for (int i = 0; i < 8; ++i) {
      CHECK(points.at(i)[0] == doctest::Approx(100 + size * i));
      CHECK(points.at(i)[1] == doctest::Approx(size * (i % 2)));
      CHECK(points.at(i)[2] == doctest::Approx(7));
    }
  }
}

TEST_CASE("a near miss gets a suggestion") {
  const Scratch folder;
  const auto check_hint = [&](const std::string& words, const std::string& hint) {
    shell(folder, "overspill " + words).check(2, {"did you mean '" + hint + "'?"});
  };
  check_hint("trian", "train");
  check_hint("prepare imgaes", "images");
  check_hint("train --bacth-size 3", "--batch-size");
  check_hint("train --epoch=3", "--epochs");
  check_hint("plan --model ResNet-50", "resnet50");
  check_hint("plan --model dgcnn_seg", "dgcnn-seg");
  check_hint("plan --model convnet --optimizer adma", "adam");
  write_file(folder / "job.toml", "momentun = 0.5\n");
  check_hint("plan --config job.toml", "momentum");
  for (const std::string command :
       {"", "train", "plan", "profile", "eval", "predict", "doctor", "inspect", "prepare scenes"})
    check_mentions(shell(folder, "overspill " + command + " --help").out,
                   {"Examples:\n  overspill " + command});
}

TEST_CASE("doctor passes the CPU, and gives each problem a remedy") {
  const Scratch folder;
  const auto facts = shell(folder, "overspill doctor --json").json();
  CHECK(facts["cpu"]["self_test"] == true);
  CHECK((!facts["cards"].empty() || !facts["problems"].empty()));
  for (const auto& problem : facts["problems"])
    CHECK_FALSE(problem["remedy"].get<std::string>().empty());
  const std::string advice = facts["cpu"]["recommended_precision"];
  CHECK((advice == "fp32" || advice == "bf16"));
  CHECK(shell(folder, "overspill doctor --device cuda:99").status == 1);
  shell(folder, "overspill doctor --device tpu").check(2, {"'tpu'"});
}
