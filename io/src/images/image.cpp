#include "image.hpp"

#include <fmt/format.h>
#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "../files.hpp"
#include "decoders.hpp"

namespace overspill::io {
namespace {

using namespace std::string_view_literals;

constexpr std::int64_t kMostPixels = 100'000'000;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  StoredImage (*decode)(const ImageFile&);
  std::string_view what{};  ///< If it has no decoder.
};

constexpr std::array kSignatures{
    Signature{0, "\xFF\xD8", decode_jpeg},
    Signature{0, "\x89PNG", decode_png},
    Signature{0, "GIF8", decode_bitmap},
    Signature{8, "WEBP", decode_webp},
    Signature{0, "BM", decode_bitmap},
    Signature{0, "II*\0"sv, decode_tiff},
    Signature{0, "II+\0"sv, decode_tiff},
    Signature{0, "MM\0*"sv, decode_tiff},
    Signature{0, "MM\0+"sv, decode_tiff},
    Signature{4, "ftypavif", nullptr, "an AVIF image"},
    Signature{4, "ftyphei", nullptr, "a HEIC image"},
    Signature{0, "version https://git-lfs", nullptr, "a Git LFS pointer"},
};

Signature signature_of(std::string_view head) {
  for (const Signature& one : kSignatures) {
    if (head.size() > one.offset && head.substr(one.offset).starts_with(one.bytes)) return one;
  }
  return {};
}

/// Why a file that starts with `head` cannot be read.
std::string describe_other(std::string head) {
  if (head.empty()) return "it is empty";
  if (const std::string_view what = signature_of(head).what; !what.empty())
    return fmt::format("this is {}, not {}", what, kImageFiles);
  head = lower_case(head);
  if (head.find("<html") != std::string::npos || head.find("<!doctype html") != std::string::npos) {
    return "this is an HTML page, perhaps from a failed download";
  }
  return fmt::format("this is not a {} image", kImageFiles);
}

/// EXIF's 1 to 8, and 1, which is upright, for anything else.
int orientation_in(const std::string& exif) {
  if (exif.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  std::int64_t value = 1;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
    value = exif_get_short(entry->data, order);
  } else if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
    value = exif_get_long(entry->data, order);
  }
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

Image turn_upright(const Image& stored, int orientation) {
  // The steps through `stored`, in bytes, for one pixel to the right and one down in the result.
  const std::int64_t row = stored.width * 3;
  const bool transposed = orientation >= 5;
  std::int64_t right = transposed ? row : 3;
  std::int64_t down = transposed ? 3 : row;
  Image image{transposed ? stored.width : stored.height, transposed ? stored.height : stored.width,
              std::vector<std::uint8_t>(stored.pixels.size())};
  const std::uint8_t* corner = stored.pixels.data();
  if (orientation % 4 == 2 || orientation % 4 == 3) {
    corner += (image.width - 1) * right;
    right = -right;
  }
  if (orientation % 4 == 3 || orientation % 4 == 0) {
    corner += (image.height - 1) * down;
    down = -down;
  }
  std::uint8_t* pixel = image.pixels.data();
  for (std::int64_t y = 0; y < image.height; ++y) {
    for (std::int64_t x = 0; x < image.width; ++x, pixel += 3) {
      std::memcpy(pixel, corner + (y * down + x * right), 3);
    }
  }
  return image;
}

}  // namespace

Image reserve_image(const ImageFile& file, std::int64_t height, std::int64_t width,
                    double least_bytes) {
  if (height < 1 || width < 1) refuse(file.path, "it has no pixels");
  if (height > kMostPixels / width) {
    refuse(file.path, fmt::format("it is {} x {} pixels, past the limit of {} million", width,
                                  height, kMostPixels / 1'000'000));
  }
  if (static_cast<double>(file.bytes) < least_bytes) {
    refuse(file.path, fmt::format("it is cut short or damaged: its header claims {} x {} pixels, "
                                  "which its {} bytes cannot hold",
                                  width, height, file.bytes));
  }
  Image image{height, width, {}};
  image.pixels.reserve(height * width * 3);
  return image;
}

void require_whole(const Image& image) {
  if (image.height < 1 || image.width < 1 ||
      std::ssize(image.pixels) != image.height * image.width * 3) {
    throw std::invalid_argument(fmt::format("{} bytes are not an RGB image of {} x {} pixels",
                                            image.pixels.size(), image.width, image.height));
  }
}

bool is_image_file(const std::filesystem::path& path) {
  return name_ends_in(
      path, {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"});
}

bool starts_as_image(std::string_view head) { return signature_of(head).decode != nullptr; }

DecodedImage read_image(const std::filesystem::path& path, ImageUse use) {
  require_file(path);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rbe"),
                                                               std::fclose);
  if (!stream) refuse(path, std::generic_category().message(errno));
  std::string head(256, '\0');
  head.resize(std::fread(head.data(), 1, head.size(), stream.get()));
  if (std::ferror(stream.get()) != 0) refuse(path, std::generic_category().message(errno));
  if (!starts_as_image(head)) refuse(path, describe_other(head));

  std::fseek(stream.get(), 0, SEEK_END);
  const ImageFile file{path, stream.get(), std::ftell(stream.get()), use};
  std::rewind(stream.get());
  StoredImage stored = signature_of(head).decode(file);
  if (const int orientation = std::max(stored.orientation, orientation_in(stored.exif));
      orientation != 1) {
    stored.decoded.image = turn_upright(stored.decoded.image, orientation);
  }
  return std::move(stored.decoded);
}

}  // namespace overspill::io
