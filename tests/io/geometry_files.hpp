// Writes small binary clouds and meshes, for tests and as the fuzzers' seeds.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>

namespace overspill::test {

template <class... Values>
std::string packed(std::endian order, Values... values) {
  const auto bytes_of = [&](auto value) {
    auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
    if (order != std::endian::native) std::reverse(bytes.begin(), bytes.end());
    return std::string(bytes.begin(), bytes.end());
  };
  return (bytes_of(values) + ...);
}

template <class... Values>
std::string little_endian(Values... values) {
  return packed(std::endian::little, values...);
}

/// A square whose face comes first, with an element of no interest before its vertices.
inline std::string ply_square_header(const std::string& format) {
  return "ply\nformat " + format +
         " 1.0\ncomment a square\n"
         "element face 1\nproperty list uchar int vertex_indices\nproperty short flags\n"
         "element camera 1\nproperty list ushort float view\n"
         "element vertex 4\nproperty double z\nproperty float x\nproperty int16 y\n"
         "property uchar red\nproperty uchar green\nproperty uchar blue\nproperty char label\n"
         "end_header\n";
}

/// Vertex i is at (i / 2.0, -i, 5460000.25), with the colour (i, 1, 200) and the label i - 1.
inline std::string binary_ply_square(std::endian order) {
  std::string file =
      ply_square_header(order == std::endian::big ? "binary_big_endian" : "binary_little_endian") +
      packed(order, '\4', 0, 1, 2, 3, std::int16_t{9}, std::uint16_t{1}, 0.5F);
  for (char i = 0; i < 4; ++i) {
    file += packed(order, 5460000.25, i / 2.0F, static_cast<std::int16_t>(-i), i, '\1', '\xC8',
                   static_cast<char>(i - 1));
  }
  return file;
}

inline std::string text_ply_square() {
  return ply_square_header("ascii") +
         "4 0 1 2 3 9\n1 0.5\n5460000.25 0 0 0 1 200 -1\n5460000.25 0.5 -1 1 1 200 0\n"
         "5460000.25 1 -2 2.000000 1 200 1\n5460000.25 1.5 -3 3 1 200 2";
}

/// Has the points (1, 2, 3) and (4, 5, 6), colours 0x102030 and 0x405060, and labels 7 and 8.
inline std::string pcd_pair(const std::string& encoding, const std::string& claimed = "2") {
  const std::string header =
      "# .PCD v0.7\nVERSION 0.7\nFIELDS pad x y z rgb label\nSIZE 1 4 4 8 4 2\nTYPE U F F F F U\n"
      "COUNT 2 1 1 1 1 1\nWIDTH " +
      claimed + "\nHEIGHT 1\nPOINTS " + claimed + "\nDATA " + encoding + "\n";
  constexpr std::uint16_t kPad = 0;
  if (encoding == "ascii") return header + "0 0 1 2 3 1056816 7\n0 0 4 5 6 5.90630487e-39 8\n";
  if (encoding == "binary") {
    return header + little_endian(kPad, 1.F, 2.F, 3., 0x102030, std::uint16_t{7}, kPad, 4.F, 5.F,
                                  6., 0x405060, std::uint16_t{8});
  }
  // In LZF, a byte below 32 announces that many literal bytes and one more.
  return header + little_endian(50, 48, '\x13', kPad, kPad, 1.F, 4.F, 2.F, 5.F, '\x1B', 3., 6.,
                                0x102030, 0x405060, std::uint16_t{7}, std::uint16_t{8});
}

/// One point at (510001, 5460002, -3), of class 6 with a flag set, and the 16-bit colour
/// (65535, 32768, 0) if the format has one.
inline std::string las_point(int minor, int format, std::uint64_t claimed = 1) {
  constexpr std::array kSizes{20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67};
  constexpr std::array kColours{0, 0, 20, 28, 0, 28, 0, 30, 30, 0, 30};
  const std::uint16_t start = minor == 4 ? 375 : 235;
  const auto length = static_cast<std::uint16_t>(kSizes.at(format) + 3);
  std::string file(start + length, '\0');
  const auto put = [&](std::size_t at, const std::string& bytes) {
    file.replace(at, bytes.size(), bytes);
  };
  put(0, "LASF");
  put(24, {1, static_cast<char>(minor)});
  put(94, little_endian(start, std::uint32_t{start}, 0, static_cast<char>(format), length));
  put(minor == 4 ? 247 : 107, little_endian(claimed));
  put(131, little_endian(0.25, 0.5, 0.125, 510000., 5460000., 0.));
  put(start, little_endian(4, 4, -24, std::uint16_t{900}));
  put(start + 15, format < 6 ? "\x46" : "\x02\x06");
  if (kColours.at(format) > 0) put(start + kColours.at(format), little_endian(0x8000FFFF));
  return file;
}

inline std::string npy_file(const std::string& type, const std::string& shape,
                            const std::string& data, bool is_fortran_order = false) {
  const std::string header = "{'descr': " + type +
                             ", 'fortran_order': " + (is_fortran_order ? "True" : "False") +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY" + little_endian('\1', '\0', static_cast<std::uint16_t>(header.size())) +
         header + data;
}

}  // namespace overspill::test
