#pragma once

#include <array>
#include <cmath>
#include <cstdint>

namespace overspill::io {

using Colour = std::array<std::uint8_t, 3>;

/// `turns` goes once around the colour wheel from 0 to 1.
inline Colour hue(double turns) {
  Colour colour{};
  for (std::size_t c = 0; c < 3; ++c)
    colour[c] = static_cast<std::uint8_t>(
        125 + 105 * std::cos(6.2832 * (turns - static_cast<double>(c) / 3)));
  return colour;
}

/// Steps of the golden angle keep the hues of any few labels apart.
inline Colour label_colour(std::int64_t label) {
  return hue(0.381966 * static_cast<double>(label % 1000));
}

}  // namespace overspill::io
