#include <tiffio.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "../files.hpp"
#include "decoders.hpp"

namespace overspill::io {
namespace {

template <class Number = std::uint16_t>
Number tag(TIFF* tiff, std::uint32_t name) {
  Number value = 0;
  TIFFGetFieldDefaulted(tiff, name, &value);
  return value;
}

/// One channel of whole numbers, as it is stored. A strip is a tile as wide as the image.
bool read_numbers(TIFF* tiff, std::int64_t bytes, Image& image) {
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const std::int64_t across = is_tiled ? tag<std::uint32_t>(tiff, TIFFTAG_TILEWIDTH) : image.width;
  const std::int64_t down = is_tiled ? tag<std::uint32_t>(tiff, TIFFTAG_TILELENGTH) : 1;
  if (across < 1 || down < 1 || across > (1 << 28) / down) return false;
  std::vector<std::uint8_t> tile(across * down * bytes);
  for (std::int64_t top = 0; top < image.height; top += down) {
    for (std::int64_t left = 0; left < image.width; left += across) {
      if ((is_tiled ? TIFFReadTile(tiff, tile.data(), left, top, 0, 0)
                    : TIFFReadScanline(tiff, tile.data(), top)) < 0)
        return false;
      for (std::int64_t i = 0; i < across * down; ++i) {
        const std::int64_t y = top + i / across;
        const std::int64_t x = left + i % across;
        if (y < image.height && x < image.width)
          std::reverse_copy(
              &tile[i * bytes], &tile[i * bytes] + std::min<std::int64_t>(bytes, 3),
              &image.pixels[(y * image.width + x) * 3 + std::max<std::int64_t>(3 - bytes, 0)]);
      }
    }
  }
  return true;
}

bool read_colours(TIFF* tiff, int orientation, Image& image) {
  const std::uint16_t premultiplied = EXTRASAMPLE_ASSOCALPHA;  // So libtiff leaves the colours.
  if (tag(tiff, TIFFTAG_SAMPLESPERPIXEL) == 4 && tag(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_RGB)
    TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &premultiplied);
  std::vector<std::uint32_t> words(image.height * image.width);
  if (TIFFReadRGBAImageOriented(tiff, image.width, image.height, words.data(), orientation, 1) == 0)
    return false;
  for (std::size_t i = 0; i < words.size(); ++i) std::memcpy(&image.pixels[3 * i], &words[i], 3);
  return true;
}

}  // namespace

/// Of several pages, the first.
StoredImage decode_tiff(const ImageFile& file) {
  [[maybe_unused]] static const std::array printers{TIFFSetErrorHandler(nullptr),
                                                    TIFFSetWarningHandler(nullptr)};
  const std::unique_ptr<TIFF, void (*)(TIFF*)> owner(TIFFOpen(file.path.c_str(), "r"), TIFFClose);
  TIFF* tiff = owner.get();
  if (tiff == nullptr) refuse(file.path, "this TIFF is cut short or damaged");
  const int bits = tag(tiff, TIFFTAG_BITSPERSAMPLE);
  const int channels = tag(tiff, TIFFTAG_SAMPLESPERPIXEL);
  const bool has_palette = tag(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_PALETTE;
  const int format = tag(tiff, TIFFTAG_SAMPLEFORMAT);
  if (format == SAMPLEFORMAT_IEEEFP || (format == SAMPLEFORMAT_INT && file.use != ImageUse::mask) ||
      (channels > 2 && tag(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_MINISBLACK))
    refuse(file.path, "this TIFF holds floats, signed numbers or bands; save it as grey or RGB");
  StoredImage stored{
      {reserve_image(file, tag<std::uint32_t>(tiff, TIFFTAG_IMAGELENGTH),
                     tag<std::uint32_t>(tiff, TIFFTAG_IMAGEWIDTH), 0),
       "TIFF",
       std::to_string(bits) + "-bit " +
           (has_palette    ? "palette"
            : channels < 3 ? "grey"
                           : "RGB"),
       file.use == ImageUse::mask && channels == 1 && bits % 8 == 0 && (has_palette || bits > 8)},
      {},
      std::clamp<int>(tag(tiff, TIFFTAG_ORIENTATION), 1, 8)};
  DecodedImage& decoded = stored.decoded;
  decoded.image.pixels.resize(decoded.image.height * decoded.image.width * 3);
  if (!(decoded.holds_numbers ? read_numbers(tiff, bits / 8, decoded.image)
                              : read_colours(tiff, stored.orientation, decoded.image)))
    refuse(file.path, "this TIFF is damaged, or of a kind that libtiff cannot convert to RGB");
  return stored;
}

}  // namespace overspill::io
