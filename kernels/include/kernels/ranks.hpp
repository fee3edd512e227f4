// BatchNorm across ranks. Each rank offers a part: its moments or its gradient sums, and then the
// count of rows that they are of. Every rank joins all parts in rank order, and so gets the same
// bits.
#pragma once

#include "kernels/lanes.hpp"
#include "kernels/shared.hpp"

namespace overspill::kernels {

/// The floats of one part. The count is padded, so that each part starts on 16 bytes if the first
/// does.
OVERSPILL_SHARED Index part_floats(Index channels) { return 2 * channels + 4; }

/// The whole batch's moments or sums. They are scaled to `own_rows`, so that a kernel which divides
/// them by its own rank's rows gets the whole batch's mean. Parts of no rows are not read.
struct JoinRanks {
  const float* parts;
  float* joined;
  Index ranks;
  Index channels;
  float own_rows;
  bool are_moments;
  float* unbiased = nullptr;  ///< If given, takes the mean and the unbiased variance.

  static constexpr bool kOneLane = true;

  [[nodiscard]] Grid grid() const { return {1, channels, ranks}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    float rows = 0;
    float first = 0;
    float second = 0;
    for (Index rank = 0; rank < ranks; ++rank) {
      const float* part = parts + rank * part_floats(channels);
      const float count = part[2 * channels];
      if (count == 0) continue;
      const float weight = count / (rows + count);
      const float shift = part[c] - first;
      first += are_moments ? shift * weight : part[c];
      second += part[channels + c] + (are_moments ? shift * (shift * (rows * weight)) : 0.0F);
      rows += count;
    }
    const float share = own_rows / rows;
    joined[c] = are_moments ? first : first * share;
    joined[channels + c] = second * share;
    if (unbiased == nullptr) return;
    unbiased[c] = first;
    unbiased[channels + c] = second / (rows - 1);
  }
};

}  // namespace overspill::kernels
