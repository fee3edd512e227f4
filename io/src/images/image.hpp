#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

/// Eight-bit RGB, in rows from the top.
struct Image {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> pixels;
};

struct DecodedImage {
  Image image;
  std::string format;  ///< "JPEG" or "PNG", by its content.
  std::string mode;    ///< As stored, such as "16-bit grey" or "CMYK, progressive".
};

/// Whether its extension, in either case, is a JPEG's or a PNG's.
bool is_image_file(const std::filesystem::path& path);

/// Whether these first bytes of a file, four or more, are a JPEG's or a PNG's.
bool starts_as_image(std::string_view head);

/// Upright and in RGB. Throws std::invalid_argument, with "path: cause". Like all of these, it is
/// safe to call from many threads.
DecodedImage read_image(const std::filesystem::path& path);

/// Scales the shorter side to `size`, with antialiasing, and keeps the central square.
Image fit_square(const Image& image, std::int64_t size);

/// The bytes of a PNG file.
std::string encode_png(const Image& image);

}  // namespace overspill::io
