#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// SplitMix64's output function over a counter: an independent key for each (key, counter).
OVERSPILL_SHARED constexpr std::uint64_t derive_key(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

/// Dropout within one sample, by each element's logical index.
class SampleDropout {
 public:
  OVERSPILL_SHARED SampleDropout(std::uint64_t key, float probability, std::uint32_t first)
      : key_(key),
        first_(first),
        threshold_(static_cast<std::uint32_t>(probability * 16777216.0F)),
        scale_(1.0F / (1.0F - probability)) {}

  template <class Float, class Bits>
  OVERSPILL_SHARED Float operator()(Float value, Bits index) const {
    index = scramble((index + first_) ^ static_cast<std::uint32_t>(key_));
    index = scramble(index + static_cast<std::uint32_t>(key_ >> 32U));
    return where((index >> 8U) >= threshold_, value * scale_, Float{});
  }

 private:
  /// MurmurHash3's 32-bit finaliser, which SIMD units can run.
  template <class Bits>
  OVERSPILL_SHARED static Bits scramble(Bits bits) {
    bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16U);
  }

  std::uint64_t key_;
  std::uint32_t first_;
  std::uint32_t threshold_;
  float scale_;
};

/// The mask is a function of the key, the sample's place in the whole batch and the element's
/// logical index in its sample, so tiles, layout and replays leave it alone.
struct DropoutMask {
  Index first_sample = 0;
  std::uint64_t key = 0;
  float probability = 0;          ///< Of dropping an element. Below 1.
  std::uint32_t first_index = 0;  ///< Of a slab, in its sample.

  /// `sample` counts from the tile's first.
  [[nodiscard]] OVERSPILL_SHARED SampleDropout of(Index sample) const {
    return {derive_key(key, first_sample + sample), probability, first_index};
  }
};

/// Both directions of dropout.
struct Dropout {
  Reals x;
  MutableReals y;
  Index rows;
  Index columns;
  Index rows_per_sample;
  /// The logical distance between a row's neighbouring columns: 1, or for a channels-last tensor
  /// the number of positions.
  Index column_stride;
  DropoutMask mask;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] bool moves_floats() const { return x.format() != y.format(); }
  [[nodiscard]] Grid grid() const { return {rows, columns, 2}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index sample = quotient(row, rows_per_sample);
    const Index inner = row - sample * rows_per_sample;
    const Index image = quotient(inner, column_stride);
    const Index first = (image * (columns - 1) + column) * column_stride + inner;
    const auto index = L::lane_numbers() * static_cast<std::uint32_t>(column_stride) +
                       static_cast<std::uint32_t>(first);
    const Index i = row * columns + column;
    L::store(y + i, mask.of(sample)(L::load(x + i), index));
  }
};

/// Multiples of 2^-24 from 0 to below 1, which follow from the key and the place as a mask does.
struct Uniform {
  float* y;
  Index samples;
  Index elements;
  Index first_sample;
  std::uint64_t key;

  static constexpr bool kOneLane = true;

  [[nodiscard]] Grid grid() const { return {samples, elements, 4}; }
  template <class L>
  OVERSPILL_SHARED void at(Index sample, Index i) const {
    const std::uint64_t bits = derive_key(derive_key(key, first_sample + sample), i);
    y[sample * elements + i] =
        static_cast<float>(static_cast<std::uint32_t>(bits >> 40U)) * 0x1p-24F;
  }
};

}  // namespace overspill::kernels
