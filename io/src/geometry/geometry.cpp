#include "geometry.hpp"

#include <algorithm>

#include "../files.hpp"
#include "fields.hpp"
#include "io/text.hpp"

namespace overspill::io {
namespace {

using namespace std::string_view_literals;
using geometry::fail;

enum class Content : std::uint8_t { binary, text, text_header };

struct Format {
  std::string_view extension;
  Content content;
  Geometry (*parse)(const std::string&, const GeometryOptions&);
};

/// KITTI's scans: x, y, z and the reflectance, as floats with no header.
Geometry parse_velodyne(const std::string& bytes, const GeometryOptions& options) {
  if (bytes.size() % 16 != 0) fail("its size is no multiple of 16 bytes, as a KITTI scan's is");
  const std::vector<geometry::Field> fields{
      {"x", {}, 0, 16}, {"y", {}, 4, 16}, {"z", {}, 8, 16}, {"intensity", {}, 12, 16}};
  return read_binary({.format = "KITTI scan"}, roles_of(fields, options), bytes.data(),
                     bytes.size() / 16, fields);
}

constexpr std::array kFormats{Format{".ply", Content::text_header, geometry::parse_ply},
                              Format{".off", Content::text, geometry::parse_off},
                              Format{".obj", Content::text, geometry::parse_obj},
                              Format{".pcd", Content::text_header, geometry::parse_pcd},
                              Format{".las", Content::binary, geometry::parse_las},
                              Format{".laz", Content::binary, geometry::parse_las},
                              Format{".bin", Content::binary, parse_velodyne},
                              Format{".npy", Content::binary, geometry::parse_npy},
                              Format{".pts", Content::text, geometry::parse_pts},
                              Format{".xyz", Content::text, geometry::parse_table},
                              Format{".txt", Content::text, geometry::parse_table},
                              Format{".csv", Content::text, geometry::parse_table},
                              Format{".tsv", Content::text, geometry::parse_table}};

const Format* format_of(const std::filesystem::path& path) {
  const std::string name = lower_case_name(path);
  const auto* found = std::ranges::find_if(
      kFormats, [&](const Format& format) { return name.ends_with(format.extension); });
  return found == kFormats.end() ? nullptr : found;
}

/// Replaces what editors and joined files leave behind, without moving the rest.
void replace_invisible_marks(std::string& text) {
  constexpr std::array kReplacements{std::pair{"\xEF\xBB\xBF"sv, "   "sv},   // Byte-order mark.
                                     std::pair{"\xC2\xA0"sv, "  "sv},        // No-break space.
                                     std::pair{"\xE2\x88\x92"sv, "  -"sv}};  // Minus sign.
  for (const auto& [mark, plain] : kReplacements) {
    for (auto at = text.find(mark); at != std::string::npos; at = text.find(mark, at)) {
      plain.copy(&text[at], plain.size());
    }
  }
  if (text.ends_with('\x1A')) text.pop_back();  // DOS's end of file.
}

std::string load(const std::filesystem::path& path, Content content) {
  require_file(path);
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(path, failure);
  if (failure) refuse(path, failure.message());
  if (size == 0) fail("it is empty");
  if (size > geometry::kLargestFile) {
    fail("it is past the limit of {} GiB; split it into tiles", geometry::kLargestFile >> 30U);
  }
  std::string bytes = first_bytes(path, size);
  if (bytes.size() != size) fail("it cannot be read");
  if (content == Content::binary) return bytes;

  if (bytes.starts_with("\x1F\x8B") || bytes.starts_with("PK\x03\x04")) {
    fail("it is compressed with gzip or zip; unpack it first");
  }
  decode_wide_text(path, bytes);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.replace(0, 3, "   ");
  if (content == Content::text) replace_invisible_marks(bytes);
  return bytes;
}

}  // namespace

bool is_kitti_scan(const std::filesystem::path& path) {
  return path.extension() == ".bin" &&
         std::filesystem::absolute(path).parent_path().filename() == "velodyne";
}

bool is_geometry_file(const std::filesystem::path& path) {
  return lower_case_name(path).ends_with(".bin") ? is_kitti_scan(path) : format_of(path) != nullptr;
}

Geometry read_geometry(const std::filesystem::path& path, const GeometryOptions& options) try {
  const Format* format = format_of(path);
  if (format == nullptr)
    fail(
        "its name does not end in .ply, .off, .obj, .pcd, .las, .laz, .npy, .pts, .xyz, .txt, .csv "
        "or .tsv");
  Geometry result = format->parse(load(path, format->content), options);
  if (result.points.empty()) fail("it holds no points");
  return result;
} catch (const geometry::Malformed& cause) {
  refuse(path, cause.what());
}

std::vector<std::int64_t> read_point_labels(const std::filesystem::path& path) try {
  if (path.extension() != ".label") return geometry::parse_labels(load(path, Content::text));
  const std::string bytes = load(path, Content::binary);
  std::vector<std::int64_t> labels(bytes.size() / 4);  // The upper half of each is an instance.
  for (std::size_t i = 0; i < labels.size(); ++i)
    labels[i] = geometry::load_as<std::uint16_t>(&bytes[4 * i]);
  return labels;
} catch (const geometry::Malformed& cause) {
  refuse(path, cause.what());
}

}  // namespace overspill::io
