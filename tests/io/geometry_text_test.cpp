#include <fmt/format.h>

#include "geometry_checks.hpp"

using namespace overspill::io;
using namespace overspill::test;
using namespace std::string_literals;

namespace {

Labels labels_in(const std::string& text) {
  const Scratch scratch;
  write_file(scratch / "a.seg", text);
  return read_point_labels(scratch / "a.seg");
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string as_utf16(const std::string& text) {
  std::string wide = "\xFF\xFE";
  for (const char letter : text) wide += {letter, '\0'};
  return wide;
}

std::string repeated(const std::string& line, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += line;
  return text;
}

}  // namespace

TEST_CASE("a text cloud is the same however it was saved") {
  const std::string clean = "-6.275 37.042 2.5 163 152 132\n1 0.001 -3.25 106 0 255\n";
  const std::string commas = replaced(clean, " ", ",");
  const std::string decimal_commas = replaced(clean, ".", ",");
  const std::string reordered =
      "Name,Blue,Green,Red,Z [m],Y [m],X [m]\n"
      "\"a, b\",132,152,163,2.5,37.042,-6.275\n"
      ",255,0,106,-3.25,0.001,1\n";
  for (const std::string& text : std::vector<std::string>{
           clean,
           clean.substr(0, clean.size() - 1),
           replaced(clean, "\n", "\r\n"),
           replaced(clean, "\n", "\r"),
           replaced(clean, "\n", " \n\n"),
           "\xEF\xBB\xBF" + clean + "\x1A",
           as_utf16(clean),
           as_utf16(clean).substr(2),
           replaced(clean, " ", "\t"),
           replaced(clean, " ", "  \t "),
           replaced(clean, " ", ", "),
           replaced(clean, " ", ";"),
           replaced(clean, "106", "106.000000"),
           replaced(clean, "0.001", "+1E-03"),
           replaced(commas, "\n", ",,\n,,,,\n"),
           decimal_commas,
           replaced(decimal_commas, " ", ";"),
           replaced(replaced("\"" + decimal_commas, " ", "\",\""), "\n", "\"\n\""),
           replaced("\"" + clean, "\n", "\"\n\""),
           "wall " + replaced(clean, "132\n", "132\nP2 "),
           "2\n" + clean,
           "Scan of room 12\n\nx y z r g b\n" + clean,
           "# made by hand\n" + replaced(clean, "\n", " # a point\n"),
           "//X,Y,Z,R,G,B\n" + commas,
           "# x y z r g b\n" + commas,
           "0,1,2,3,4,5\n" + commas,
           "x y z r g b\n" + replaced(clean, "132\n", "132\nx y z r g b\n"),
           reordered}) {
    CAPTURE(text);
    const Geometry cloud = read_as("ROOM.TXT", text);
    CHECK(cloud.points == Points{{-6.275, 37.042, 2.5}, {1, 0.001, -3.25}});
    CHECK(cloud.colours == Colours{{163, 152, 132}, {106, 0, 255}});
    CHECK(cloud.labels.empty());
    CHECK(cloud.warnings.empty());
  }
}

TEST_CASE("numbers in text are read to the nearest double") {
  CHECK(read_as("utm.xyz", "510000.123 5460000.456 0.12345678901234567890\n").points ==
        Points{{510000.123, 5460000.456, 0.12345678901234567890}});
  CHECK(read_as("utm.csv", "510.000,5;5.460.000,25;1,5\n").points ==
        Points{{510000.5, 5460000.25, 1.5}});
  CHECK(std::isnan(read_as("gap.xyz", "1 2 3\nnan NaN inf\n").points[1][0]));

  std::mt19937_64 engine(1);
  std::string text;
  Points expected;
  for (int i = 0; i < 2000; ++i) {
    const std::string word = fmt::format(
        "{:.{}f}", std::ldexp(static_cast<std::int64_t>(engine()), -40 - i % 30), i % 14);
    text += fmt::format("{} 0 0\n", word);
    expected.push_back({std::strtod(word.c_str(), nullptr), 0, 0});
  }
  CHECK(read_as("many.xyz", text).points == expected);
}

TEST_CASE("a damaged line of a cloud is dropped and named") {
  const std::string good = "1 2 3 4 5 6\n";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"1 2 3\x10"
            "4 5 6\n",
            "it has the control byte 0x10"},
           {"1 2.0\x1A"
            "0 3 4 5 6\n",
            "it has the control byte 0x1a"},
           {"1 2 3 4 5 6\0\n"s, "it has the control byte 0x00"},
           {"1 2 3 4 5\n", "it has 5 fields, not 6"},
           {"1 2 3 4 5 6 7\n", "it has 7 fields, not 6"},
           {"1 2.0.1 3 4 5 6\n", "'2.0.1' is not a number"}}) {
    for (const int before : {0, 2}) {
      const Geometry cloud = read_as("a.txt", repeated(good, before) + line + repeated(good, 2));
      CHECK(cloud.points == Points(before + 2, {1, 2, 3}));
      CHECK(cloud.colours.size() == cloud.points.size());
      CHECK(cloud.warnings == std::vector{fmt::format("dropped line {}: {}", before + 1, cause)});
    }
  }
  const Geometry cloud = read_as("a.txt", repeated(good + good + "1 2\n", 20));
  CHECK(cloud.warnings.size() == 6);
  CHECK(cloud.warnings.back() == "20 lines were dropped in all");
}

TEST_CASE("what is not a cloud is refused with the cause") {
  check_fails("README.txt", "This folder has 10 classes.\n1. Use them.\n", "not a table of points");
  check_fails("notes.txt", "Sizes\n1 2 3\nand more\nand more\n", "most of its lines");
  check_fails("a.txt", "", "empty");
  check_fails("a.txt", "# nothing\n", "no points");
  check_fails("a.txt", "\0\0\0\x01\x02"s, "binary");
  check_fails("a.xyz", "\x1F\x8B\x08", "unpack");
  check_fails("a.csv", "x,y,z\n1,5,2,5,3,5\n", "names 3 columns, but its lines have 6");
  check_fails("a.csv", "id,a,b,c\n1,2,3,4\n", "which columns are x, y and z");
  check_fails("a.csv", "(6.275),1,2,3,4,5\n", "'(6.275)' is not a number");
  check_fails("a.pts", "1000000000\n1 2 3\n", "claims 1000000000 points");
  check_fails("a.stl", "solid", ".ply");
  check_refused([] { read_geometry("missing.ply"); }, {"missing.ply", "No such file"});
  CHECK(is_geometry_file("a/b.OFF"));
  CHECK_FALSE(is_geometry_file("a/b.seg"));
}

TEST_CASE("unnamed columns are colours only if they look so") {
  const Colours colour{{10, 20, 30}};
  CHECK(read_as("a.txt", "0 0 0 10 20 30 7\n").colours == colour);
  CHECK(read_as("a.pts", "1\n0 0 0 7 10 20 30\n").colours == colour);
  CHECK(read_as("a.txt", "0 0 0 -1500 10 20 30\n").colours == colour);
  CHECK(read_as("a.txt", "0 0 0 0 0.6 0.8 10 20 30\n").colours == colour);
  CHECK(read_as("a.txt", "0 0 0 0 0.6 0.8\n").colours.empty());
  CHECK(read_as("a.txt", "0 0 0 0 0 1 12\n0 0 0 1 0 0 12\n").colours.empty());
  CHECK(read_as("a.txt", "0 0 0 10 20 30\n", {"-1"}).colours.empty());
  CHECK(read_as("a.txt", "0 0 0 0.2 0.4 1 7\n").colours == Colours{{51, 102, 255}});
  CHECK(read_as("a.txt", "0 0 0 10 20 30 7\n", {"-1"}).colour_doubt.empty());
  check_mentions(read_as("a.txt", "0 0 0 5 10 20 30 7\n", {"-1"}).colour_doubt,
                 {"columns 3 to 5", "4 to 6"});

  const Geometry cloud = read_as("a.txt", repeated("0 0 0 10 20 30\n", 99) + "0 0 0 1850 2 3\n");
  CHECK(cloud.colours.back() == std::array<std::uint8_t, 3>{255, 2, 3});
  CHECK(cloud.warnings.size() == 1);
}

TEST_CASE("named colours are scaled to bytes") {
  const Colours colour{{255, 128, 0}};
  CHECK(read_as("a.csv", "x,y,z,r,g,b\n0,0,0,1.0,0.5,0\n").colours == colour);
  CHECK(read_as("a.csv", "x,y,z,r,g,b\n0,0,0,65535,32768,0\n").colours == colour);
}

TEST_CASE("PTS counts each of its scans") {
  CHECK(read_as("a.pts", "1\n1 2 3\n2\n4 5 6\n7 8 9\n").warnings.empty());
  check_mentions(read_as("a.pts", "3\n1 2 3\n4 5 6\n").warnings.at(0), {"promises 3", "has 2"});
}

TEST_CASE("labels come from the column that is asked for, or named so") {
  const std::string text = "0.5 0 0 53.000000\n1 0 0 50.000000\n";
  CHECK(read_as("a.txt", text).labels.empty());
  CHECK(read_as("a.txt", text, {"3"}).labels == Labels{53, 50});
  CHECK(read_as("a.txt", text, {"-1"}).labels == Labels{53, 50});
  CHECK(read_as("a.txt", "x y z scalar_Label\n" + text).labels == Labels{53, 50});
  CHECK(read_as("a.txt", "x y z Part\n" + text, {"part"}).labels == Labels{53, 50});
  check_mentions(read_as("a.csv", "x,y,z,label\n1,2,3,leg\n").warnings.at(0),
                 {"labels are left out"});
  check_fails("a.txt", text, "no column 4", {"4"});
  check_fails("a.txt", text, "no names", {"part"});
  check_fails("a.txt", "x y z w\n" + text, "no field 'part'", {"part"});
  check_fails("a.txt", "1 2 3\n", "is a coordinate", {"-1"});
  check_fails("a.txt", "1 2 3 0.5\n", "line 1: the label '0.5' is not a whole number", {"3"});
}

TEST_CASE("a file of labels loses no line") {
  CHECK(labels_in("1\n2\n-1") == Labels{1, 2, -1});
  CHECK(labels_in("\xEF\xBB\xBFlabel\r\n53.000000\r\n\r\n\"2\";\r\n") == Labels{53, 2});
  check_refused([] { labels_in("1\n2.5\n"); }, {"a.seg", "line 2", "2.5"});
  check_refused([] { labels_in("1 2\n3\n"); }, {"line 1"});
  check_refused([] { labels_in("\n"); }, {"no labels"});
}

TEST_CASE("OFF is read with any of its headers") {
  const std::string body = "0 0 0\n1 0 0 # a corner\n\n1 1 0\n0 1 0.5\n4 0 1 2 3 0.5 0.5 0.5\n";
  for (const std::string header :
       {"OFF\n4 1 0\n", "OFF4 1 0\n", "OFF 4 1 0\r\n", "4 1 0\n", "# a\nOFF\n# b\n\n4 1\n"}) {
    const Geometry mesh = read_as("a.off", header + body);
    CHECK(mesh.points == Points{{0, 0, 0}, {1, 0, 0}, {1, 1, 0}, {0, 1, 0.5}});
    CHECK(mesh.triangles == Triangles{{0, 1, 2}, {0, 2, 3}});
    CHECK(mesh.faces == 1);
    CHECK(mesh.warnings.empty());
  }
  CHECK(read_as("a.off", "COFF\n1 0 0\n0 0 0 9 8 7 255\n").colours == Colours{{9, 8, 7}});
  CHECK(read_as("a.off", "CNOFF\n1 0 0\n0 0 0 0 0 1 1.0 0.5 0 1\n").colours ==
        Colours{{255, 128, 0}});
  CHECK(read_as("a.off", "NOFF\n1 0 0\n0 0 0 0 0 1\n").colours.empty());
  check_fails("a.off", "OFF\n1000000000 1 0\n" + body, "claims 1000000000 vertices");
  check_fails("a.off", "OFF\n4 1000000000 0\n" + body, "claims 1000000000 faces");
  check_fails("a.off", "OFF\n4 2 0\n" + body, "1 of its 2 faces");
  check_fails("a.off", "OFF\n4 1 0\n" + replaced(body, "2 3", "2 4"),
              "line 8: a face uses vertex 4");
  check_fails("a.off", "OFF\n4 1 0\n" + replaced(body, "1 1 0", "1 1"), "line 6");
}

TEST_CASE("OBJ faces may count from either end") {
  const std::string vertices =
      "mtllib a.mtl\nv 0 0 0\nv 1 0 0 1\nvt 0 0\nvn 0 0 1\nv 1 1 0\nv 0 1 2\n";
  const Geometry mesh = read_as("a.obj", vertices + "f 1/1/1 2//1 3/1 \\\n 4\ng side\nf -1 -2 -4");
  CHECK(mesh.points == Points{{0, 0, 0}, {1, 0, 0}, {1, 1, 0}, {0, 1, 2}});
  CHECK(mesh.triangles == Triangles{{0, 1, 2}, {0, 2, 3}, {3, 2, 0}});
  CHECK(mesh.faces == 2);
  CHECK(mesh.colours.empty());
  CHECK(read_as("a.obj", "v 0 0 0 1 0.5 0\n").colours == Colours{{255, 128, 0}});
  check_fails("a.obj", vertices + "f 1 2 5\n", "line 8: a face uses vertex 5");
  check_fails("a.obj", vertices + "f 0 1 2\n", "vertex 0");
  check_fails("a.obj", vertices + "f -5 1 2\n", "vertex -5");
  check_fails("a.obj", "v 1 2\n", "line 1");
  check_fails("a.obj",
              "v\x10"
              "1 2 3\n",
              "control");
  check_fails("a.obj", vertices, "no column", {"3"});
}
