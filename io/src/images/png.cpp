#include <fmt/format.h>
#include <png.h>

#include <array>
#include <stdexcept>

#include "../files.hpp"
#include "decoders.hpp"

namespace overspill::io {
namespace {

constexpr double kBestDeflateRatio = 1032;

class PngDecoder {
 public:
  explicit PngDecoder(const ImageFile& file) : file_(file) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  StoredImage decode() {
    run([&] { read_header(); });
    const std::int64_t height = png_get_image_height(png_, info_);
    const std::int64_t width = png_get_image_width(png_, info_);
    const double inflated = static_cast<double>(png_get_rowbytes(png_, info_)) * height;
    DecodedImage decoded{reserve_image(file_, height, width, inflated / kBestDeflateRatio), "PNG",
                         mode()};
    const int type = png_get_color_type(png_, info_);
    decoded.holds_numbers =
        file_.use == ImageUse::mask &&
        (type == PNG_COLOR_TYPE_PALETTE ||
         ((type & PNG_COLOR_MASK_COLOR) == 0 && png_get_bit_depth(png_, info_) == 16));
    png_colorp palette = nullptr;
    int count = 0;
    if (type == PNG_COLOR_TYPE_PALETTE) png_get_PLTE(png_, info_, &palette, &count);
    for (int i = 0; i < count; ++i)
      decoded.palette.push_back({palette[i].red, palette[i].green, palette[i].blue});
    run([&] { read_pixels(decoded.image, decoded.holds_numbers); });
    return {std::move(decoded), exif()};  // Only now, since it may follow the pixels.
  }

 private:
  [[noreturn]] static void fail(png_structp png, png_const_charp message) {
    PngDecoder& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::snprintf(self.message_.data(), self.message_.size(), "%s", message);
    std::longjmp(self.landing_, 1);
  }

  static void ignore(png_structp /*png*/, png_const_charp /*warning*/) {}

  template <class Step>
  void run(const Step& step) {
    if (completes(landing_, step)) return;
    if (std::feof(file_.stream) != 0) refuse(file_.path, "this PNG is cut short");
    refuse(file_.path, fmt::format("this PNG cannot be decoded: {}", message_.data()));
  }

  void read_header() {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, ignore);
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_init_io(png_, file_.stream);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours has a clearer message.
    // Text and colour profiles are not used, so they are not inflated either.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  [[nodiscard]] std::string mode() const {
    const int type = png_get_color_type(png_, info_);
    const int depth = png_get_bit_depth(png_, info_);
    std::string text = depth == 8 ? "" : fmt::format("{}-bit ", depth);
    if (type == PNG_COLOR_TYPE_PALETTE) {
      text += "palette";
    } else {
      text += (type & PNG_COLOR_MASK_COLOR) != 0 ? "RGB" : "grey";
    }
    if ((type & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0) {
      text += " with alpha";
    }
    if (png_get_interlace_type(png_, info_) != PNG_INTERLACE_NONE) text += ", interlaced";
    return text;
  }

  void convert_to_rgb() {
    // Pillow keeps the high byte, except of plain grey, which it clips. That is rounded instead.
    if (png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY) {
      png_set_scale_16(png_);
    } else {
      png_set_strip_16(png_);
    }
    png_set_expand(png_);
    png_set_gray_to_rgb(png_);
  }

  void read_pixels(Image& image, bool as_numbers) {
    as_numbers ? png_set_packing(png_) : convert_to_rgb();
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const std::size_t row = image.width * 3;
    const std::int64_t each = png_get_rowbytes(png_, info_) / image.width;
    if (as_numbers ? each > 2 : each != 3) png_error(png_, "it does not convert to RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < image.height; ++y) {
        if (pass == 0) image.pixels.resize((y + 1) * row);
        png_read_row(png_, &image.pixels[y * row], nullptr);
      }
    }
    png_read_end(png_, info_);
    for (std::int64_t i = as_numbers ? image.height * image.width : 0; i-- > 0;) {
      const std::uint8_t* own = &image.pixels[i / image.width * row + i % image.width * each];
      const Colour number{0, each == 2 ? own[0] : std::uint8_t{0}, own[each - 1]};
      std::copy(number.begin(), number.end(), &image.pixels[3 * i]);
    }
  }

  [[nodiscard]] std::string exif() const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &data) == 0) return {};
    return std::string(kExifPrefix).append(reinterpret_cast<const char*>(data), size);
  }

  const ImageFile& file_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::array<char, 256> message_{};
  std::jmp_buf landing_{};
};

}  // namespace

StoredImage decode_png(const ImageFile& file) { return PngDecoder(file).decode(); }

std::string encode_png(const Image& image) {
  require_whole(image);
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = image.width;
  png.height = image.height;
  png.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr)) {
    throw std::runtime_error(std::string("encoding a PNG: ") + png.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace overspill::io
