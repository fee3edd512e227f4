// The formats that one call of a library decodes.
#include <webp/decode.h>
#ifdef OVERSPILL_HAS_STB
#include <stb/stb_image.h>
#endif

#include <array>
#include <memory>

#include "../files.hpp"
#include "decoders.hpp"

namespace overspill::io {

StoredImage decode_webp(const ImageFile& file) {
  std::vector<std::uint8_t> bytes(file.bytes);
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.stream));
  int width = 0;
  int height = 0;
  if (WebPGetInfo(bytes.data(), bytes.size(), &width, &height) != 0) {
    Image image = reserve_image(file, height, width, 0);
    image.pixels.resize(image.height * image.width * 3);
    if (WebPDecodeRGBInto(bytes.data(), bytes.size(), image.pixels.data(), image.pixels.size(),
                          3 * width) != nullptr)
      return {{std::move(image), "WebP", "RGB"}};
  }
  refuse(file.path, "this WebP is cut short, damaged or animated");
}

StoredImage decode_bitmap(const ImageFile& file) {
#ifdef OVERSPILL_HAS_STB
  std::array<std::uint8_t, 30> head{};
  const bool is_bmp = std::fread(head.data(), 1, head.size(), file.stream) > 0 && head[0] == 'B';
  std::rewind(file.stream);
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_file(file.stream, &width, &height, &channels) != 0) {
    // stb reads zeros past a BMP's end. One that is stored from the top has a negative height.
    const double bits = is_bmp && head[14] >= 40 ? head[28] : 0;
    Image image = reserve_image(file, std::abs(height), width, bits / 8 * width * std::abs(height));
    const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
        stbi_load_from_file(file.stream, &width, &height, &channels, 3), stbi_image_free);
    if (pixels) image.pixels.assign(pixels.get(), pixels.get() + image.height * image.width * 3);
    if (pixels) return {{std::move(image), is_bmp ? "BMP" : "GIF", "RGB"}};
  }
  refuse(file.path, "this BMP or GIF is cut short, damaged or run-length encoded");
#else
  refuse(file.path, "this build lacks the library stb, which reads BMP and GIF");
#endif
}

}  // namespace overspill::io
