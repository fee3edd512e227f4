#include "prepare/whole_images.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "images/image.hpp"
#include "prepare/masks.hpp"
#include "prepare/pixel_sums.hpp"
#include "prepare/set_writer.hpp"

namespace overspill::io {
namespace {

/// It must be as large as `image`.
std::vector<Mark> read_mask(const std::string& path, const Image& image) {
  const DecodedImage mask = read_image(path, ImageUse::mask);
  if (mask.image.height != image.height || mask.image.width != image.width) {
    throw std::invalid_argument(fmt::format("it is {} x {} pixels, but its mask {} is {} x {}",
                                            image.width, image.height, path, mask.image.width,
                                            mask.image.height));
  }
  const auto packed = [](const std::uint8_t* rgb) -> std::uint32_t {
    return rgb[0] << 16U | rgb[1] << 8U | rgb[2];
  };
  const bool has_grey_palette =
      !mask.palette.empty() &&
      std::ranges::all_of(mask.palette, [](Colour c) { return c[0] == c[1] && c[1] == c[2]; });
  std::vector<Mark> marks(image.height * image.width);
  std::size_t between = 0;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    const std::uint8_t* pixel = &mask.image.pixels[3 * i];
    const std::uint32_t own = marks[i] = packed(pixel);
    const std::uint32_t colour = own < mask.palette.size() ? packed(mask.palette[own].data()) : 0;
    if (mask.holds_numbers) marks[i] = has_grey_palette ? colour : mark_of(own, colour);
    if (mask.format != "JPEG") continue;
    marks[i] =
        pixel[1] < 128 ? 0 : 0xFFFFFF;  // JPEG blurs values, so only black and white survive it.
    between +=
        std::any_of(pixel, pixel + 3,
                    [&](int value) { return std::abs(value - (pixel[1] < 128 ? 0 : 255)) > 40; })
            ? 1
            : 0;
  }
  if (between > marks.size() / 20)
    throw std::invalid_argument(
        "its mask " + path + " is a JPEG that is not black and white, so its labels are blurred");
  return marks;
}

/// Which of `length` pixels lies at the centre of one that `fit_square` keeps.
std::int64_t nearest(std::int64_t place, std::int64_t length, std::int64_t shorter,
                     std::int64_t size) {
  const std::int64_t scaled = size * length / shorter;
  const auto margin =
      static_cast<std::int64_t>(std::nearbyint(static_cast<double>(scaled - size) / 2));
  return (2 * (margin + place) + 1) * length / (2 * scaled);
}

}  // namespace

void write_whole_images(const std::vector<Source>& sources, const Preparation& options,
                        PreparedData& outcome) {
  const bool has_masks = !options.masks.empty();
  SetWriter writer(options, "images_");
  ClassTable table(has_masks ? "" : options.classes_file);
  table.declare(categories_of(sources));
  MaskClasses classes(has_masks ? options : Preparation());
  std::int64_t height = options.size.value_or(0);
  std::int64_t width = height;
  std::vector<Source> sound;
  run_pipeline(sources, options, outcome, [&](const Source& source, Reading& reading) {
    const Image image = read_image(source.path).image;
    std::vector<Mark> marks;
    if (has_masks) marks = distinct_marks(read_mask(source.files[0], image), source.files[0]);
    reading.write = [&, marks, rows = image.height, columns = image.width] {
      if (has_masks) classes.note(marks, source.files[0]);
      height = options.size.value_or(std::max(height, rows));
      width = options.size.value_or(std::max(width, columns));
      sound.push_back(source);
    };
  });
  if (height * width > 100'000'000)
    refuse(options.source,
           "its tallest and widest images together pass 100 million pixels; give --size");
  if (has_masks) classes.settle(table, outcome);

  PixelSums sums(3);
  std::size_t padded = 0;
  run_pipeline(sound, options, outcome, [&](const Source& source, Reading& reading) {
    Image image = read_image(source.path).image;
    std::vector<std::int32_t> codes(has_masks ? height * width : 1, kVoidCode);
    const std::vector<Mark> marks =
        has_masks ? read_mask(source.files[0], image) : std::vector<Mark>();
    const std::int64_t shorter = std::min(image.height, image.width);
    for (std::int64_t i = 0; has_masks && i < height * width; ++i) {
      const std::int64_t y =
          options.size ? nearest(i / width, image.height, shorter, height) : i / width;
      const std::int64_t x =
          options.size ? nearest(i % width, image.width, shorter, width) : i % width;
      if (y < image.height && x < image.width) codes[i] = classes.code(marks[y * image.width + x]);
    }
    if (options.size) image = fit_square(image, *options.size);
    reading.write = [&, image = std::move(image), codes = std::move(codes)]() mutable {
      if (!source.is_test.value() || options.unlabelled) sums.add(image.pixels);
      std::vector<std::uint8_t> pixels(height * width * 3);
      for (std::int64_t y = 0; y < std::min(image.height, height); ++y)
        std::copy_n(&image.pixels[y * image.width * 3], std::min(image.width, width) * 3,
                    &pixels[y * width * 3]);
      padded += image.pixels.size() < pixels.size() ? 1 : 0;
      if (!has_masks) codes = {table.code(source.category)};
      writer.add(*source.is_test, source.name,
                 {{"data", Row::Type::uint8, {height, width, 3}, pixels.data()}}, codes);
    };
  });
  if (padded > 0)
    outcome.warnings.push_back(
        fmt::format("{} smaller images are padded to {} x {}; --size scales them instead", padded,
                    width, height));
  writer.finish(table, has_masks ? Shape{height, width} : Shape(), sums.scaling(), outcome);
}

}  // namespace overspill::io
