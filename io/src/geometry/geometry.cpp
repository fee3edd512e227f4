#include "geometry.hpp"

#include <iconv.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "../files.hpp"
#include "parsers.hpp"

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

constexpr std::array kFormats{
    Format{".ply", Content::text_header, geometry::parse_ply},
    Format{".off", Content::text, geometry::parse_off},
    Format{".obj", Content::text, geometry::parse_obj},
    Format{".pcd", Content::text_header, geometry::parse_pcd},
    Format{".las", Content::binary, geometry::parse_las},
    Format{".laz", Content::binary, geometry::parse_las},  // Which says how to decompress it.
    Format{".npy", Content::binary, geometry::parse_npy},
    Format{".pts", Content::text, geometry::parse_pts},
    Format{".xyz", Content::text, geometry::parse_table},
    Format{".txt", Content::text, geometry::parse_table},
    Format{".csv", Content::text, geometry::parse_table},
    Format{".tsv", Content::text, geometry::parse_table}};

const Format* format_of(const std::filesystem::path& path) {
  const std::string name = lower_case_name(path);
  const auto* found = std::find_if(kFormats.begin(), kFormats.end(), [&](const Format& format) {
    return name.ends_with(format.extension);
  });
  return found == kFormats.end() ? nullptr : found;
}

/// Null for UTF-8 and the 8-bit encodings. Without a mark, the zeros among ASCII letters tell.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.size() < 4) return nullptr;
  if (text[0] != 0 && text[1] == 0 && text[2] != 0 && text[3] == 0) return "UTF-16LE";
  if (text[0] == 0 && text[1] != 0 && text[2] == 0 && text[3] != 0) return "UTF-16BE";
  return nullptr;
}

std::string to_utf8(std::string& bytes, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("it is {}; save it as UTF-8", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  if (in_left > 0) fail("it starts as {} text, but does not go on so", encoding);
  text.resize(text.size() - out_left);
  return text;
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
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  std::string bytes(size, '\0');
  if (!file || std::fread(bytes.data(), 1, size, file.get()) != size) fail("it cannot be read");
  if (content == Content::binary) return bytes;

  if (bytes.starts_with("\x1F\x8B") || bytes.starts_with("PK\x03\x04")) {
    fail("it is compressed with gzip or zip; unpack it first");
  }
  if (const char* encoding = wide_encoding(bytes)) bytes = to_utf8(bytes, encoding);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.replace(0, 3, "   ");
  if (content == Content::text) replace_invisible_marks(bytes);
  return bytes;
}

}  // namespace

bool is_geometry_file(const std::filesystem::path& path) { return format_of(path) != nullptr; }

Geometry read_geometry(const std::filesystem::path& path, const GeometryOptions& options) {
  const Format* format = format_of(path);
  if (format == nullptr) {
    refuse(path,
           "its name does not end in .ply, .off, .obj, .pcd, .las, .npy, .pts, .xyz, .txt, .csv or "
           ".tsv");
  }
  try {
    Geometry result = format->parse(load(path, format->content), options);
    if (result.points.empty()) fail("it holds no points");
    return result;
  } catch (const geometry::Malformed& cause) {
    refuse(path, cause.what());
  }
}

std::vector<std::int64_t> read_point_labels(const std::filesystem::path& path) {
  try {
    return geometry::parse_labels(load(path, Content::text));
  } catch (const geometry::Malformed& cause) {
    refuse(path, cause.what());
  }
}

}  // namespace overspill::io
