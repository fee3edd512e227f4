#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "../colours.hpp"

namespace overspill::io {

/// Eight-bit RGB, in rows from the top.
struct Image {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> pixels;
};

struct DecodedImage {
  Image image;
  std::string format;  ///< Such as "JPEG", by its content.
  std::string mode;    ///< As stored, such as "16-bit grey" or "CMYK, progressive".
  /// Only of a mask: each pixel holds a palette's index or a deep grey, with the high byte first.
  bool holds_numbers = false;
  std::vector<Colour> palette;
};

enum class ImageUse : std::uint8_t { picture, mask };

inline constexpr const char* kImageFiles = "JPEG, PNG, TIFF, WebP, BMP or GIF";

/// Whether its extension, in either case, is that of one of those.
bool is_image_file(const std::filesystem::path& path);

/// Whether these first bytes of a file, twelve or more, are an image's.
bool starts_as_image(std::string_view head);

/// Upright and in RGB. Throws std::invalid_argument, with "path: cause". Like all of these, it is
/// safe to call from many threads.
DecodedImage read_image(const std::filesystem::path& path, ImageUse use = ImageUse::picture);

/// Along one axis of `length`, what `fit_square` keeps. As in torchvision, the scaled length rounds
/// down, and half a pixel of margin rounds to even.
struct SquareCrop {
  SquareCrop(std::int64_t length, std::int64_t shorter, std::int64_t size)
      : scaled(size * length / shorter),
        margin(std::lrint(static_cast<double>(scaled - size) / 2)) {}

  std::int64_t scaled;
  std::int64_t margin;
};

/// Scales the shorter side to `size`, with antialiasing, and keeps the central square.
Image fit_square(const Image& image, std::int64_t size);

/// The bytes of a PNG file.
std::string encode_png(const Image& image);

}  // namespace overspill::io
