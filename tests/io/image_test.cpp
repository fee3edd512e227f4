#include "io/src/images/image.hpp"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

#include "support/checks.hpp"
#include "support/files.hpp"

// Last, because it needs FILE.
#include <jpeglib.h>

namespace overspill::test {
namespace {

using namespace std::string_literals;
using Bytes = std::vector<std::uint8_t>;

std::string big_endian(std::uint32_t value, int bytes = 4) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

std::string chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

enum PngType : std::uint8_t { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

struct Png {
  std::uint32_t width = 1;
  std::uint32_t height = 1;
  PngType type = kGrey;
  char depth = 8;
  bool interlaced = false;
  std::vector<Bytes> rows;  ///< Of every pass, if it is interlaced.
  std::string before;       ///< Chunks ahead of the pixels.
  std::string after;
};

std::string file_of(const Png& png) {
  Bytes raw;
  for (const Bytes& row : png.rows) {
    raw.push_back(0);
    for (const std::uint8_t byte : row) raw.push_back(byte);
  }
  uLongf size = compressBound(raw.size());
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size, raw.data(), raw.size(), 9);
  packed.resize(size);
  const std::string header =
      big_endian(png.width) + big_endian(png.height) +
      std::string{png.depth, static_cast<char>(png.type), 0, 0, static_cast<char>(png.interlaced)};
  return "\x89PNG\r\n\x1A\n" + chunk("IHDR", header) + png.before + chunk("IDAT", packed) +
         png.after + chunk("IEND", "");
}

struct Jpeg {
  int width = 16;
  int height = 8;
  Bytes colour = {200, 100, 50};  ///< Grey, RGB or inverted CMYK.
  J_COLOR_SPACE stored = JCS_YCbCr;
  bool progressive = false;
  bool noisy = false;
  std::vector<std::string> app1;
};

std::string file_of(const Jpeg& jpeg) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{};
  encoder.err = jpeg_std_error(&errors);
  jpeg_create_compress(&encoder);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &buffer, &size);
  const int channels = static_cast<int>(jpeg.colour.size());
  encoder.image_width = jpeg.width;
  encoder.image_height = jpeg.height;
  encoder.input_components = channels;
  encoder.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&encoder);
  jpeg_set_colorspace(&encoder, jpeg.stored);
  jpeg_set_quality(&encoder, 100, TRUE);
  if (jpeg.progressive) jpeg_simple_progression(&encoder);
  jpeg_start_compress(&encoder, TRUE);
  for (const std::string& data : jpeg.app1) {
    jpeg_write_marker(&encoder, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(data.data()),
                      data.size());
  }
  std::mt19937 engine(1);
  Bytes row(jpeg.width * channels);
  for (int y = 0; y < jpeg.height; ++y) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = jpeg.noisy ? engine() : jpeg.colour[i % channels];
    }
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&encoder, &rows, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  std::string bytes(reinterpret_cast<const char*>(buffer), size);
  std::free(buffer);
  return bytes;
}

/// A TIFF structure whose one entry is the orientation.
std::string exif(char orientation, bool little_endian = false) {
  return little_endian
             ? "II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s + orientation + std::string(7, '\0')
             : "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s + orientation +
                   std::string(6, '\0');
}

io::DecodedImage decode(const std::string& bytes) {
  const Scratch scratch;
  write_file(scratch / "photo.JPEG", bytes);
  return io::read_image(scratch / "photo.JPEG");
}

void check_unreadable(const std::string& bytes, const std::string& cause) {
  check_refused([&] { decode(bytes); }, {"photo.JPEG: ", cause});
}

Bytes grey(const Bytes& levels) {
  Bytes pixels;
  for (const std::uint8_t level : levels) pixels.insert(pixels.end(), 3, level);
  return pixels;
}

Bytes counting(int count) {
  Bytes values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// What reaches the standard error's descriptor while it lives.
class CapturedErrors {
 public:
  CapturedErrors() { dup2(fileno(file_), STDERR_FILENO); }
  ~CapturedErrors() {
    dup2(saved_, STDERR_FILENO);
    close(saved_);
    std::fclose(file_);
  }
  CapturedErrors(const CapturedErrors&) = delete;
  CapturedErrors& operator=(const CapturedErrors&) = delete;

  [[nodiscard]] bool empty() const { return lseek(fileno(file_), 0, SEEK_END) == 0; }

 private:
  std::FILE* file_ = std::tmpfile();
  int saved_ = dup(STDERR_FILENO);
};

TEST_CASE("image files are known by extension, in either case") {
  for (const char* name : {"a.jpg", "b/a.JPEG", "a.Png", "a.b.jpeg"})
    CHECK(io::is_image_file(name));
  for (const char* name : {"a.heic", "jpg", "a.png.txt", "Thumbs.db"}) {
    CHECK_FALSE(io::is_image_file(name));
  }
}

TEST_CASE("every kind of PNG becomes RGB, whatever its name") {
  const auto check = [](const Png& png, const std::string& mode, const Bytes& pixels) {
    INFO(mode);
    const io::DecodedImage decoded = decode(file_of(png));
    CHECK(decoded.format == "PNG");
    CHECK(decoded.mode == mode);
    CHECK(decoded.image.pixels == pixels);
  };
  check({.type = kRgb, .rows = {{1, 2, 3}}}, "RGB", {1, 2, 3});
  check({.type = kRgba, .rows = {{1, 2, 3, 0}}}, "RGB with alpha", {1, 2, 3});
  check({.type = kGreyAlpha, .rows = {{7, 100}}}, "grey with alpha", grey({7}));
  check({.width = 4, .depth = 2, .rows = {{0b00011011}}}, "2-bit grey", grey({0, 85, 170, 255}));
  check({.width = 3, .depth = 16, .rows = {{0, 200, 128, 128, 255, 255}}}, "16-bit grey",
        grey({1, 128, 255}));
  check({.type = kRgb, .depth = 16, .rows = {{1, 255, 2, 0, 3, 9}}}, "16-bit RGB", {1, 2, 3});
  check({.width = 2,
         .type = kPalette,
         .depth = 4,
         .rows = {{0x10}},
         .before = chunk("PLTE", "\1\2\3\4\5\6") + chunk("tRNS", "\0"s)},
        "4-bit palette with alpha", {4, 5, 6, 1, 2, 3});
  check({.width = 2, .height = 2, .interlaced = true, .rows = {{1}, {2}, {3, 4}}},
        "grey, interlaced", grey({1, 2, 3, 4}));
  check({.rows = {{100}}, .before = chunk("gAMA", big_endian(100000))}, "grey", grey({100}));
}

TEST_CASE("every kind of JPEG becomes RGB") {
  const auto check = [](const Jpeg& jpeg, const std::string& mode, const Bytes& colour) {
    INFO(mode);
    const io::DecodedImage decoded = decode(file_of(jpeg));
    CHECK(decoded.format == "JPEG");
    CHECK(decoded.mode == mode);
    CHECK(decoded.image.width == 16);
    REQUIRE(decoded.image.pixels.size() == 16 * 8 * 3);
    int worst = 0;
    for (int i = 0; i < 16 * 8 * 3; ++i) {
      worst = std::max(worst, std::abs(decoded.image.pixels[i] - colour[i % 3]));
    }
    CHECK(worst <= 1);
  };
  check({}, "RGB", {200, 100, 50});
  check({.progressive = true}, "RGB, progressive", {200, 100, 50});
  check({.colour = {90}, .stored = JCS_GRAYSCALE}, "grey", grey({90}));
  check({.colour = {255, 100, 0, 128}, .stored = JCS_CMYK}, "CMYK", {128, 50, 0});
  check({.colour = {255, 100, 0, 128}, .stored = JCS_YCCK}, "YCCK", {128, 50, 0});
}

TEST_CASE("images are turned upright by their EXIF orientation") {
  const std::array<Bytes, 8> upright{{{1, 2, 3, 4, 5, 6},
                                      {3, 2, 1, 6, 5, 4},
                                      {6, 5, 4, 3, 2, 1},
                                      {4, 5, 6, 1, 2, 3},
                                      {1, 4, 2, 5, 3, 6},
                                      {4, 1, 5, 2, 6, 3},
                                      {6, 3, 5, 2, 4, 1},
                                      {3, 6, 2, 5, 1, 4}}};
  const Png plain{.width = 3, .height = 2, .rows = {{1, 2, 3}, {4, 5, 6}}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    for (const bool early : {true, false}) {
      Png png = plain;
      (early ? png.before : png.after) = chunk("eXIf", exif(orientation, early));
      const io::Image image = decode(file_of(png)).image;
      CHECK(image.width == (orientation <= 4 ? 3 : 2));
      CHECK(image.height == (orientation <= 4 ? 2 : 3));
      CHECK(image.pixels == grey(upright[orientation - 1]));
    }
  }
  for (const std::string& senseless : {exif(0), exif(9), exif(6).substr(0, 14), "MM"s}) {
    Png png = plain;
    png.before = chunk("eXIf", senseless);
    CHECK(decode(file_of(png)).image.pixels == grey(upright[0]));
  }
  const Jpeg turned{.app1 = {"http://ns.adobe.com/xap/1.0/", "Exif\0\0"s + exif(6)}};
  CHECK(decode(file_of(turned)).image.height == 16);
}

TEST_CASE("a file that is not an image is refused with what it is") {
  check_unreadable("", "it is empty");
  check_unreadable("GIF89a\1\1", "no pixels");
  check_unreadable("RIFF1234WEBPVP8 ", "this WebP is cut short");
  check_unreadable("BM123456", "damaged");
  check_unreadable("\n<!DOCTYPE HTML>\n<title>404</title>", "an HTML page");
  check_unreadable("x", "not a JPEG, PNG");
  const Scratch scratch;
  check_refused([&] { io::read_image(scratch / "gone.png"); }, {"gone.png", "No such file"});
}

TEST_CASE("an image that is cut short or damaged is refused, and nothing is printed") {
  const std::string png = io::encode_png({8, 8, counting(192)});
  const std::string jpeg = file_of(Jpeg{.noisy = true});
  const CapturedErrors errors;
  for (const std::string& whole : {png, jpeg, file_of(Jpeg{.progressive = true, .noisy = true})}) {
    for (std::size_t size = whole.size() - 1; size >= 21; size -= 17) {
      check_unreadable(whole.substr(0, size), "cut short");
    }
  }
  std::string flipped = png;
  flipped[png.find("IDAT") + 12] ^= 1;
  check_unreadable(flipped, "this PNG cannot be decoded");
  check_unreadable(file_of(Png{.height = 2, .rows = {{1}}}), "Not enough image data");
  check_unreadable(jpeg.substr(0, jpeg.size() - 100) + "\xFF\xD9", "premature end of data");
  CHECK(errors.empty());
}

TEST_CASE("quirks that cost no pixels are let through, and nothing is printed") {
  const std::string jpeg = file_of(Jpeg{.noisy = true});
  const Bytes pixels = decode(jpeg).image.pixels;
  const CapturedErrors errors;
  CHECK(decode(jpeg + "a trailer").image.pixels == pixels);
  CHECK(decode(std::string(jpeg).insert(jpeg.find("\xFF\xDB"), "junk")).image.pixels == pixels);
  std::string bad_sum = chunk("tEXt", "Title\0a"s);
  bad_sum.back() ^= 1;
  CHECK(decode(file_of(Png{.rows = {{5}}, .before = bad_sum})).image.pixels == grey({5}));
  CHECK(errors.empty());
}

TEST_CASE("an image's header is checked against the limit and the file's size") {
  const auto jpeg_claiming = [](std::uint32_t side) {
    std::string bytes = file_of(Jpeg{});
    return bytes.replace(bytes.find("\xFF\xC0") + 5, 4, big_endian(side, 2) + big_endian(side, 2));
  };
  check_unreadable(jpeg_claiming(10001), "10001 x 10001 pixels, past the limit of 100 million");
  check_unreadable(jpeg_claiming(10000), "claims 10000 x 10000 pixels");
  check_unreadable(file_of(Png{.width = 0x7FFFFFFF, .height = 0x7FFFFFFF}), "past the limit");
  check_unreadable(file_of(Png{.width = 10000, .height = 10000}), "claims 10000 x 10000 pixels");

  // Blank images come nearest to the formats' best compression.
  const Png blank{.width = 1024, .height = 1024, .rows = std::vector(1024, Bytes(1024))};
  CHECK(decode(file_of(blank)).image.height == 1024);
  CHECK(decode(file_of(Jpeg{.width = 1024, .height = 1024, .progressive = true})).image.height ==
        1024);
}

TEST_CASE("a JPEG of endless scans is refused") {
  std::string bytes = file_of(Jpeg{});
  const std::size_t first = bytes.find("\xFF\xDA");
  const std::size_t end = bytes.size() - 2;
  // A scan of only the first of three components, which leaves the decoder waiting for more.
  const std::string scan = "\xFF\xDA\0\x08\x01\x01\0\0\x3F\0\x28\xAF"s;
  std::string scans;
  for (int i = 0; i < 501; ++i) scans += scan;
  check_unreadable(bytes.replace(first, end - first, scans), "limit of 500 JPEG scans");
}

TEST_CASE("fit_square only crops when the shorter side already fits") {
  const io::Image square{3, 3, counting(27)};
  CHECK(io::fit_square(square, 3).pixels == square.pixels);
  // Margins of 0.5, 1.5 and 2.5 round to even, as torchvision's do.
  CHECK(io::fit_square({1, 2, grey(counting(2))}, 1).pixels == grey({0}));
  CHECK(io::fit_square({1, 4, grey(counting(4))}, 1).pixels == grey({2}));
  CHECK(io::fit_square({6, 1, grey(counting(6))}, 1).pixels == grey({2}));
  CHECK(io::fit_square({2, 4, grey(counting(8))}, 2).pixels == grey({1, 2, 5, 6}));
}

TEST_CASE("fit_square blends with a triangle that widens as it shrinks") {
  CHECK(io::fit_square({2, 2, grey({0, 200, 0, 200})}, 4).pixels ==
        grey({0, 50, 150, 200, 0, 50, 150, 200, 0, 50, 150, 200, 0, 50, 150, 200}));
  // At an edge, halving weighs three pixels 3, 3 and 1.
  Bytes spot(16);
  spot[5] = 245;
  CHECK(io::fit_square({4, 4, grey(spot)}, 2).pixels == grey({45, 15, 15, 5}));
  const io::Image white{301, 457, Bytes(301 * 457 * 3, 255)};
  CHECK(io::fit_square(white, 7).pixels == Bytes(7 * 7 * 3, 255));
}

TEST_CASE("fit_square takes the middle of a sliver without scaling all of it") {
  Bytes levels(1'000'000);
  std::fill_n(levels.begin() + 499'990, 20, 77);
  const Bytes pixels = grey(levels);
  CHECK(io::fit_square({1, 1'000'000, pixels}, 224).pixels == Bytes(224 * 224 * 3, 77));
  CHECK(io::fit_square({1'000'000, 1, pixels}, 224).pixels == Bytes(224 * 224 * 3, 77));
}

TEST_CASE("an encoded PNG reads back the same") {
  const io::Image image{5, 7, counting(105)};
  const io::Image read = decode(io::encode_png(image)).image;
  CHECK(read.width == 7);
  CHECK(read.pixels == image.pixels);
}

TEST_CASE("an image whose sides do not match its pixels is neither scaled nor encoded") {
  check_refused([] { io::encode_png({2, 2, Bytes(3)}); }, {"3 bytes", "2 x 2"});
  check_refused([] { io::fit_square({}, 4); }, {"0 x 0"});
  check_refused([] { io::fit_square({1, 1, Bytes(3)}, 0); }, {"at least 1"});
}

}  // namespace
}  // namespace overspill::test
