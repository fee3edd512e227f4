// The order matters: jpeglib.h needs FILE, and its configuration numbers jerror.h's messages.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <span>

#include "../files.hpp"
#include "decoders.hpp"

namespace overspill::io {
namespace {

/// Encoders write about ten. Each one visits the whole image, however few bytes it takes.
constexpr int kMostScans = 500;
constexpr int kExifMarker = JPEG_APP0 + 1;

class JpegDecoder {
 public:
  explicit JpegDecoder(const ImageFile& file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    progress_.progress_monitor = limit_scans;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  StoredImage decode() {
    run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_stdio_src(&jpeg_, file_.stream);
      jpeg_save_markers(&jpeg_, kExifMarker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    StoredImage stored{{reserve_image(file_, jpeg_.image_height, jpeg_.image_width, least_bytes()),
                        "JPEG", colours() + (jpeg_.progressive_mode != 0 ? ", progressive" : "")},
                       exif()};
    read_pixels(stored.decoded.image);
    return stored;
  }

 private:
  static JpegDecoder& owner(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  [[noreturn]] static void fail(j_common_ptr jpeg) { std::longjmp(owner(jpeg).landing_, 1); }

  /// libjpeg only warns of lost data, and paints it grey. The warnings let through here are of
  /// quirks that cameras have, and that cost no pixels.
  static void warn(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) fail(jpeg);
  }

  static void limit_scans(j_common_ptr jpeg) {
    if (owner(jpeg).jpeg_.input_scan_number > kMostScans) fail(jpeg);
  }

  template <class Step>
  void run(const Step& step) {
    if (completes(landing_, step)) return;
    if (jpeg_.input_scan_number > kMostScans) {
      refuse(file_.path, "it is past the limit of " + std::to_string(kMostScans) + " JPEG scans");
    }
    if (errors_.msg_code == JWRN_JPEG_EOF) refuse(file_.path, "this JPEG is cut short");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    refuse(file_.path, std::string("this JPEG cannot be decoded: ") + message.data());
  }

  /// Huffman codes spend at least a bit on every block. Arithmetic codes can spend less, but only
  /// on an image that is nearly blank.
  [[nodiscard]] double least_bytes() const {
    double blocks = 0;
    for (const jpeg_component_info& component : std::span(jpeg_.comp_info, jpeg_.num_components)) {
      blocks += static_cast<double>(component.width_in_blocks) * component.height_in_blocks;
    }
    return blocks / 8;
  }

  [[nodiscard]] std::string colours() const {
    if (jpeg_.jpeg_color_space == JCS_GRAYSCALE) return "grey";
    if (jpeg_.jpeg_color_space == JCS_CMYK) return "CMYK";
    return jpeg_.jpeg_color_space == JCS_YCCK ? "YCCK" : "RGB";
  }

  [[nodiscard]] std::string exif() const {
    for (auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifPrefix)) return std::string(data);  // XMP shares the marker.
    }
    return {};
  }

  void read_pixels(Image& image) {
    const bool inked = jpeg_.out_color_space == JCS_CMYK;
    if (!inked) jpeg_.out_color_space = JCS_RGB;
    std::vector<std::uint8_t> inks(inked ? image.width * 4 : 0);
    run([&] {
      jpeg_start_decompress(&jpeg_);
      for (std::int64_t y = 0; y < image.height; ++y) {
        image.pixels.resize((y + 1) * image.width * 3);
        std::uint8_t* row = &image.pixels[y * image.width * 3];
        JSAMPROW target = inked ? inks.data() : row;
        jpeg_read_scanlines(&jpeg_, &target, 1);
        if (inked) inks_to_rgb(inks, row);
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

  /// By Adobe's convention, 255 is no ink.
  static void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) {
    for (std::size_t at = 0; at < inks.size(); at += 4) {
      for (int channel = 0; channel < 3; ++channel) {
        *rgb++ = (inks[at + channel] * inks[at + 3] + 127) / 255;
      }
    }
  }

  const ImageFile& file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf landing_{};
};

}  // namespace

StoredImage decode_jpeg(const ImageFile& file) { return JpegDecoder(file).decode(); }

}  // namespace overspill::io
