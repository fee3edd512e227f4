#include "geometry_checks.hpp"
#include "geometry_files.hpp"

using namespace overspill::io;
using namespace overspill::test;

namespace {

std::string ply_cloud(const std::string& format, const std::string& count,
                      const std::string& rest) {
  return "ply\r\nformat " + format + " 1.0\r\nelement vertex " + count +
         "\r\nproperty float x\r\nproperty float y\r\nproperty float z\r\n" + rest;
}

}  // namespace

TEST_CASE("PLY is the same as text and in both byte orders") {
  for (const std::string& file : {text_ply_square(), binary_ply_square(std::endian::little),
                                  binary_ply_square(std::endian::big)}) {
    const Geometry mesh = read_as("a.ply", file);
    constexpr double kZ = 5460000.25;
    CHECK(mesh.points == Points{{0, 0, kZ}, {0.5, -1, kZ}, {1, -2, kZ}, {1.5, -3, kZ}});
    CHECK(mesh.colours == Colours{{0, 1, 200}, {1, 1, 200}, {2, 1, 200}, {3, 1, 200}});
    CHECK(mesh.labels == Labels{-1, 0, 1, 2});
    CHECK(mesh.triangles == Triangles{{0, 1, 2}, {0, 2, 3}});
    CHECK(mesh.faces == 1);
    CHECK(mesh.warnings.empty());
    CHECK(read_as("a.ply", file, {"red"}).labels == Labels{0, 1, 2, 3});
  }
}

TEST_CASE("a PLY vertex may have lists and float colours") {
  const Geometry cloud = read_as(
      "a.ply", ply_cloud("binary_little_endian", "1",
                         "property list uchar int seen\nproperty float red\nproperty float green\n"
                         "property float blue\nend_header\r\n" +
                             little_endian(1.F, 2.F, 3.F, '\2', 8, 9, 1.F, 0.5F, 0.F)));
  CHECK(cloud.points == Points{{1, 2, 3}});
  CHECK(cloud.colours == Colours{{255, 128, 0}});
}

TEST_CASE("a bad line is dropped from a PLY cloud, but stops a mesh") {
  const std::string body = "end_header\n1 2 3\n4 5.5\n7 8 9\n";
  const Geometry cloud = read_as("a.ply", ply_cloud("ascii", "3", body));
  CHECK(cloud.points == Points{{1, 2, 3}, {7, 8, 9}});
  check_mentions(cloud.warnings.at(0), {"line 9", "4 5.5"});
  const std::string faces = "element face 1\nproperty list uchar int vertex_index\n";
  check_fails("a.ply", ply_cloud("ascii", "3", faces + body + "3 0 1 2\n"), "line 11");
  check_fails("a.ply", ply_cloud("ascii", "1", faces + "end_header\n1 2 3\n3 0 0 1\n"),
              "uses vertex 1");
}

TEST_CASE("PCD is the same in its three encodings") {
  for (const std::string encoding : {"ascii", "binary", "binary_compressed"}) {
    const Geometry cloud = read_as("a.pcd", pcd_pair(encoding));
    CHECK(cloud.format == "PCD, " + encoding);
    CHECK(cloud.points == Points{{1, 2, 3}, {4, 5, 6}});
    CHECK(cloud.colours == Colours{{0x10, 0x20, 0x30}, {0x40, 0x50, 0x60}});
    CHECK(cloud.labels == Labels{7, 8});
  }
  const Geometry scan = read_as(
      "a.pcd", "FIELDS x y z label\nWIDTH 1\nHEIGHT 2\nDATA ascii\nnan nan nan nan\n1 2 3 4\n");
  CHECK(std::isnan(scan.points[0][0]));
  CHECK(scan.labels == Labels{kNoLabel, 4});

  std::string damaged = pcd_pair("binary_compressed");
  damaged[damaged.size() - 50] = '\xFF';
  check_fails("a.pcd", damaged, "compressed data is damaged");
  check_fails("a.pcd", "FIELDS u v\nPOINTS 1\nDATA ascii\n1 2\n", "need x, y and z");
}

TEST_CASE("LAS is read in every point format") {
  for (int format = 0; format <= 10; ++format) {
    CAPTURE(format);
    const Geometry cloud = read_as("a.las", las_point(format < 4 ? 2 : 4, format));
    CHECK(cloud.points == Points{{510001, 5460002, -3}});
    CHECK(cloud.labels == Labels{6});
    const bool has_colour = std::string("..cc.c.cc.c")[format] == 'c';
    CHECK(cloud.colours == Colours(has_colour ? 1 : 0, {255, 128, 0}));
  }
  std::string file = las_point(2, 2);
  CHECK(read_as("a.las", file, {"intensity"}).labels == Labels{900});
  file.replace(235 + 20, 6, little_endian(200 + (100 << 16), std::uint16_t{50}));
  CHECK(read_as("a.las", file).colours == Colours{{200, 100, 50}});
  file[104] = '\x82';
  check_fails("a.laz", file, "damaged");
}

TEST_CASE("NPY is read in any type and order") {
  for (const std::string& file :
       {npy_file("'<f4'", "(2, 3)", little_endian(1.F, 2.F, 3.F, 4.F, 5.F, -6.F)),
        npy_file("'>f8'", "(2, 3)", packed(std::endian::big, 1., 2., 3., 4., 5., -6.)),
        npy_file("'<i4'", "(2L, 3L)", little_endian(1, 4, 2, 5, 3, -6), true),
        npy_file("'<f2'", "(2, 3)", little_endian(0x40003C00, 0x44004200, 0xC6004500)),
        npy_file("[('z', '|i1'), ('x', '<f4'), ('y', '<u4')]", "(2,)",
                 little_endian('\3', 1.F, 2, '\xFA', 4.F, 5))}) {
    CHECK(read_as("a.npy", file).points == Points{{1, 2, 3}, {4, 5, -6}});
  }
  const Geometry room = read_as(
      "a.npy", npy_file("'<f8'", "(1, 7)", little_endian(1., 2., 3., 9., 8., 7., 12.)), {"-1"});
  CHECK(room.colours == Colours{{9, 8, 7}});
  CHECK(room.labels == Labels{12});
  check_fails("a.npy", npy_file("'|u1'", "(3, 100)", std::string(300, 0)), "transpose");
  check_fails("a.npy", npy_file("'|u1'", "(2, 2, 3)", std::string(12, 0)), "(2, 2, 3)");
  check_fails("a.npy", npy_file("'|O'", "(1, 3)", "pickle"), "'|O'");
}

TEST_CASE("a header that claims a billion points is refused") {
  const std::string billion = "1000000000";
  const std::string claim = "claims " + billion;
  check_fails("a.ply", ply_cloud("ascii", billion, "end_header\n1 2 3\n"), claim);
  check_fails("a.ply", ply_cloud("binary_big_endian", billion, "end_header\n1234"), claim);
  for (const char* encoding : {"ascii", "binary", "binary_compressed"}) {
    check_fails("a.pcd", pcd_pair(encoding, billion), claim);
  }
  check_fails("a.las", las_point(2, 0, 1'000'000'000), claim);
  check_fails("a.las", las_point(4, 6, 1'000'000'000), claim);
  check_fails("a.npy", npy_file("'<f4'", "(" + billion + ", 3)", "1234"), claim);
}

TEST_CASE("a binary file that is cut anywhere is refused") {
  const Scratch scratch;
  for (const auto& [name, file] : std::vector<std::pair<std::string, std::string>>{
           {"a.ply", binary_ply_square(std::endian::big)},
           {"a.pcd", pcd_pair("binary")},
           {"b.pcd", pcd_pair("binary_compressed")},
           {"a.las", las_point(4, 7)},
           {"a.npy", npy_file("'<i4'", "(1, 3)", little_endian(1, 2, 3))}}) {
    const std::filesystem::path path = scratch / name;
    write_file(path, file);
    for (std::size_t size = file.size(); size-- > 0;) {
      std::filesystem::resize_file(path, size);
      check_refused([&] { read_geometry(path); }, {name});
    }
  }
}
