#pragma once

#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include "image.hpp"

namespace overspill::io {

struct ImageFile {
  std::filesystem::path path;
  std::FILE* stream = nullptr;  ///< At its start. Not owned.
  std::int64_t bytes = 0;
  ImageUse use = ImageUse::picture;
};

/// Not yet turned upright.
struct StoredImage {
  DecodedImage decoded;
  std::string exif;     ///< Empty, or kExifPrefix and then a TIFF structure.
  int orientation = 1;  ///< Without EXIF.
};

inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

StoredImage decode_jpeg(const ImageFile& file);
StoredImage decode_png(const ImageFile& file);
StoredImage decode_tiff(const ImageFile& file);
StoredImage decode_webp(const ImageFile& file);
StoredImage decode_bitmap(const ImageFile& file);  ///< BMP or GIF.

/// An image with its rows reserved but not yet added, so that a file that ends early touches little
/// memory. Refuses one past the limit, or whose file is under `least_bytes`, the smallest that its
/// format could make it.
Image reserve_image(const ImageFile& file, std::int64_t height, std::int64_t width,
                    double least_bytes);

/// Throws std::invalid_argument unless it has pixels, and as many as its sides say.
void require_whole(const Image& image);

/// False if `step` left by a jump to `landing`, which is how libjpeg and libpng report errors. The
/// jump skips destructors, so `step` may hold no object that has one while it calls them.
template <class Step>
bool completes(std::jmp_buf& landing, const Step& step) {
  if (setjmp(landing) != 0) return false;
  step();
  return true;
}

}  // namespace overspill::io
