#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "images/image.hpp"
#include "prepare/images.hpp"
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
    const int grey = pixel[1] < 128 ? 0 : 255;  // Only black and white survive JPEG's blur.
    marks[i] = grey * 0x010101U;
    if (std::any_of(pixel, pixel + 3, [&](int c) { return std::abs(c - grey) > 40; })) ++between;
  }
  if (between > marks.size() / 20)
    throw std::invalid_argument(
        "its mask " + path + " is a JPEG that is not black and white, so its labels are blurred");
  return marks;
}

/// Each stored pixel takes the class of the mask's nearest one. Padding has no class.
std::vector<std::int32_t> mask_codes(const std::string& path, const Image& image,
                                     const Shape& stored, bool is_scaled,
                                     const MaskClasses& classes) {
  const std::vector<Mark> marks = read_mask(path, image);
  const auto nearest = [&](std::int64_t count, std::int64_t length) {
    const SquareCrop crop(length, std::min(image.height, image.width), count);
    std::vector<std::int64_t> places(count);
    for (std::int64_t i = 0; i < count; ++i)
      places[i] = is_scaled ? (2 * (crop.margin + i) + 1) * length / (2 * crop.scaled) : i;
    return places;
  };
  const std::vector<std::int64_t> columns = nearest(stored[1], image.width);
  std::vector<std::int32_t> codes;
  codes.reserve(element_count(stored));
  for (const std::int64_t y : nearest(stored[0], image.height)) {
    for (const std::int64_t x : columns) {
      const bool is_inside = y < image.height && x < image.width;
      codes.push_back(is_inside ? classes.code(marks[y * image.width + x]) : kVoidCode);
    }
  }
  return codes;
}

/// Tells `classes` of each mask, and drops the sources that cannot be read. Returns the greatest
/// height and width.
Shape survey(std::vector<Source>& sources, MaskClasses& classes, const Preparation& options,
             PreparedData& outcome) {
  Shape greatest(2);
  run_pipeline(std::exchange(sources, {}), options, outcome,
               [&](const Source& source, Reading& reading) {
                 const Image image = read_image(source.path).image;
                 const std::string mask = options.masks.empty() ? "" : source.files[0];
                 std::vector<Mark> marks;
                 if (!mask.empty()) marks = distinct_marks(read_mask(mask, image), mask);
                 reading.write = [&, mask, marks, height = image.height, width = image.width] {
                   classes.note(marks, mask);
                   greatest = {std::max(greatest[0], height), std::max(greatest[1], width)};
                   sources.push_back(source);
                 };
               });
  return greatest;
}

}  // namespace

void write_images(std::vector<Source> sources, const Preparation& options, PreparedData& outcome) {
  const bool has_masks = !options.masks.empty();
  SetWriter writer(options, "images_");
  ClassTable table(has_masks ? "" : options.classes_file);
  table.declare(categories_of(sources));
  MaskClasses classes(has_masks ? options : Preparation());
  Shape sides = has_masks || !options.size ? survey(sources, classes, options, outcome) : Shape();
  if (options.size) sides = {*options.size, *options.size};
  if (element_count(sides) > 100'000'000)
    refuse(options.source,
           "its tallest and widest images together pass 100 million pixels; give --size");
  if (has_masks) classes.settle(table, outcome);

  const std::int64_t frames = options.segments.value_or(1);
  Shape shape{sides[0], sides[1], 3};
  if (options.segments) shape.insert(shape.begin(), frames);
  PixelSums sums(3);
  std::size_t padded = 0;
  run_pipeline(sources, options, outcome, [&](const Source& source, Reading& reading) {
    std::vector<std::uint8_t> pixels(element_count(shape));
    std::vector<std::int32_t> codes;
    std::int64_t padding = frames * element_count(sides);
    for (std::int64_t i = 0; i < frames; ++i) {
      // Of a clip, the middle frame of each equal segment, as TSN tests on.
      const std::size_t middle = (2 * i + 1) * source.files.size() / (2 * frames);
      Image image = read_image(options.segments ? source.files[middle] : source.path).image;
      if (has_masks)
        codes = mask_codes(source.files[0], image, sides, options.size.has_value(), classes);
      if (options.size) image = fit_square(image, *options.size);
      for (std::int64_t y = 0; y < std::min(image.height, sides[0]); ++y)
        std::copy_n(&image.pixels[y * image.width * 3], std::min(image.width, sides[1]) * 3,
                    &pixels[(i * sides[0] + y) * sides[1] * 3]);
      padding -= image.height * image.width;
    }
    reading.write = [&, padding, pixels = std::move(pixels), codes = std::move(codes)] {
      if (!source.is_test.value() || options.unlabelled) sums.add(pixels, padding);
      if (padding > 0) ++padded;
      writer.add(*source.is_test, source.name, {{"data", Row::Type::uint8, shape, pixels.data()}},
                 has_masks ? codes : std::vector{table.code(source.category)});
    };
  });
  if (padded > 0)
    outcome.warnings.push_back(
        fmt::format("{} smaller images are padded to {} x {}; --size scales them instead", padded,
                    sides[1], sides[0]));
  writer.finish(table, has_masks ? sides : Shape(), sums.scaling(), outcome);
}

}  // namespace overspill::io
