// Pictures of samples.
#pragma once

#include "images/image.hpp"
#include "io/data_set.hpp"
#include "prepare/point_sampling.hpp"

namespace overspill::io {

/// From above and to one side, with z up. Points are coloured by label, or else by their own
/// colours, or else by height. A mesh is shown as points on its surface.
Image draw_geometry(const Geometry& geometry, std::int64_t size);

/// A clip or a volume shows its middle frame, or the one with the most pixels whose label is above
/// 0. Those are tinted by their label.
Image draw_image(std::span<const float> sample, const Shape& shape, const Scaling& scaling,
                 std::span<const std::int32_t> labels = {});

/// A sheet of evenly spaced samples.
Image draw_samples(Split& split, const Scaling& scaling);

}  // namespace overspill::io
