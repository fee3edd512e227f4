#include "inspect/preview.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "colours.hpp"

namespace overspill::io {
namespace {

constexpr std::uint8_t kPaper = 250;

Image blank(std::int64_t height, std::int64_t width) {
  return {height, width, std::vector<std::uint8_t>(height * width * 3, kPaper)};
}

Image draw_cloud(std::span<const float> sample, std::int64_t channels,
                 std::span<const std::int32_t> labels, std::int64_t size) {
  Geometry cloud;
  for (std::size_t i = 0; i < sample.size(); i += channels) {
    std::copy_n(&sample[i], std::min<std::int64_t>(channels, 3),
                cloud.points.emplace_back().begin());
  }
  if (labels.size() > 1) cloud.labels.assign(labels.begin(), labels.end());
  return draw_geometry(cloud, size);
}

}  // namespace

Image draw_image(std::span<const float> sample, const Shape& shape, const Scaling& scaling,
                 std::span<const std::int32_t> labels) {
  const std::int64_t channels = shape.back();
  Image image = blank(shape.end()[-3], shape.end()[-2]);
  const std::size_t frame = image.height * image.width * channels;
  std::size_t first = sample.size() / frame / 2 * frame;  // Or the slice with the most foreground.
  const auto foreground = [&](std::size_t at) {
    return std::ranges::count_if(labels.subspan(at / channels, frame / channels),
                                 [](int label) { return label > 0; });
  };
  for (std::size_t at = 0; labels.size() > 1 && at < sample.size(); at += frame)
    first = foreground(at) > foreground(first) ? at : first;
  sample = sample.subspan(first, frame);
  const auto [least, greatest] = std::minmax_element(sample.begin(), sample.end());
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    const std::size_t c = channels >= 3 && (channels == 3 || !scaling.mean.empty()) ? i % 3 : 0;
    const float value = sample[i / 3 * channels + c];
    const float unit = scaling.mean.empty() ? (value - *least) / (*greatest - *least + 1e-20F)
                                            : value * scaling.deviation[c] + scaling.mean[c];
    image.pixels[i] =
        static_cast<std::uint8_t>(unit > 0 ? std::lround(255 * std::min(unit, 1.0F)) : 0);
    const std::int32_t label = labels.size() > 1 ? labels[first / channels + i / 3] : 0;
    if (label > 0) image.pixels[i] = (image.pixels[i] + label_colour(label)[i % 3]) / 2;
  }
  return image;
}

Image draw_geometry(const Geometry& geometry, std::int64_t size) {
  constexpr std::size_t kMostPoints = 200'000;
  Random random(0);
  const SampledPoints sampled = sample_points(
      geometry,
      geometry.triangles.empty() ? std::min(geometry.points.size(), kMostPoints) : kMostPoints,
      false, random);
  std::vector<Point> seen;  // Across, down and towards the eye.
  for (const Point& p : sampled.points) {
    const double away = 0.5 * p[0] + 0.866 * p[1];
    seen.push_back(
        {0.866 * p[0] - 0.5 * p[1], -0.9 * p[2] - 0.436 * away, 0.436 * p[2] - 0.9 * away});
  }
  const auto range = [](const std::vector<Point>& points, std::size_t axis) {
    const auto [low, high] =
        std::ranges::minmax(points, {}, [&](const Point& p) { return p[axis]; });
    return std::pair(low[axis], high[axis] - low[axis] + 1e-300);
  };
  const std::array ranges{range(seen, 0), range(seen, 1), range(seen, 2), range(sampled.points, 2)};
  const double scale = 0.92 / std::max(ranges[0].second, ranges[1].second);
  const std::int64_t dot = seen.size() < 20000 ? 2 + size / 400 : 2;
  std::vector<std::size_t> order(seen.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return seen[i][2]; });

  Image image = blank(size, size);
  const auto unit = [](double value) { return value > 0 ? std::min(value, 1.0) : 0; };  // NaN too.
  for (const std::size_t i : order) {
    const std::uint32_t source = sampled.sources[i];
    Colour colour =
        hue(0.66 * (1 - unit((sampled.points[i][2] - ranges[3].first) / ranges[3].second)));
    if (!geometry.colours.empty()) colour = geometry.colours[source];
    if (!geometry.labels.empty()) colour = label_colour(geometry.labels[source]);
    const double light = 0.6 + 0.4 * unit((seen[i][2] - ranges[2].first) / ranges[2].second);
    const auto pixel = [&](std::size_t axis) {
      return std::lround(
          static_cast<double>(size - dot) *
          unit(0.5 + scale * (seen[i][axis] - ranges[axis].first - ranges[axis].second / 2)));
    };
    const std::int64_t corner = pixel(1) * size + pixel(0);
    for (std::int64_t j = 0; j < dot * dot * 3; ++j) {
      image.pixels[(corner + j / 3 / dot * size + j / 3 % dot) * 3 + j % 3] =
          static_cast<std::uint8_t>(colour[j % 3] * light);
    }
  }
  return image;
}

Image draw_samples(Split& split, const Scaling& scaling) {
  constexpr std::int64_t kAcross = 4;
  constexpr std::int64_t kCell = 240;
  constexpr std::int64_t kMargin = 4;
  const Shape shape = split.sample_shape();
  if (shape.size() < 2)
    throw std::invalid_argument(
        "its samples are neither clouds nor images, so they cannot be drawn");
  const std::int64_t count = std::min(split.size(), kAcross * kAcross);
  Image sheet = blank((count + kAcross - 1) / kAcross * kCell, std::min(count, kAcross) * kCell);
  std::vector<float> sample(element_count(shape));
  std::vector<std::int32_t> labels(split.labels_per_sample());
  for (std::int64_t i = 0; i < count; ++i) {
    split.read(std::array{i * split.size() / count}, sample, labels);
    const std::int64_t size = kCell - 2 * kMargin;
    const Image cell = shape.size() == 2
                           ? draw_cloud(sample, shape[1], labels, size)
                           : fit_square(draw_image(sample, shape, scaling, labels), size);
    for (std::int64_t y = 0; y < size; ++y) {
      std::copy_n(&cell.pixels[y * size * 3], size * 3,
                  &sheet.pixels[((i / kAcross * kCell + kMargin + y) * sheet.width +
                                 i % kAcross * kCell + kMargin) *
                                3]);
    }
  }
  return sheet;
}

}  // namespace overspill::io
