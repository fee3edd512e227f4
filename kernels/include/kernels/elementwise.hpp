#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct Add {
  const float* a;
  const float* b;
  float* sum;
  Index count;

  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    L::store(sum + i, L::load(a + i) + L::load(b + i));
  }
};

/// Adds a row of `bias` to each `group` rows of `y`, in place.
struct AddBias {
  const float* bias;
  float* y;
  Index rows;
  Index group;
  Index columns;

  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    float* cell = y + row * columns + column;
    L::store(cell, L::load(cell) + L::load(bias + quotient(row, group) * columns + column));
  }
};

/// SplitMix64's output function over a counter: an independent key for each (key, counter).
OVERSPILL_SHARED constexpr std::uint64_t derive_key(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

/// Both directions of dropout. The mask is a function of the key, the sample's place in the whole
/// batch and the element's logical index in its sample, so tiles, layout and replays leave it
/// alone.
struct Dropout {
  const float* x;
  float* y;
  Index rows;
  Index columns;
  Index rows_per_sample;
  /// The logical distance between a row's neighbouring columns: 1, or for a channels-last tensor
  /// the number of positions.
  Index column_stride;
  Index first_sample;
  std::uint64_t key;
  float probability;  ///< Of dropping an element. Below 1.

  [[nodiscard]] Grid grid() const { return {rows, columns, 2}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index sample = quotient(row, rows_per_sample);
    const std::uint64_t sample_key = derive_key(key, first_sample + sample);
    const Index inner = row - sample * rows_per_sample;
    const Index image = quotient(inner, column_stride);
    const Index first = (image * (columns - 1) + column) * column_stride + inner;
    auto bits = L::lane_numbers() * static_cast<std::uint32_t>(column_stride) +
                static_cast<std::uint32_t>(first);
    bits = scramble(bits ^ static_cast<std::uint32_t>(sample_key));
    bits = scramble(bits + static_cast<std::uint32_t>(sample_key >> 32U));
    const auto threshold = static_cast<std::uint32_t>(probability * 16777216.0F);
    const Index i = row * columns + column;
    const auto kept = L::load(x + i) * (1.0F / (1.0F - probability));
    L::store(y + i, where((bits >> 8U) >= threshold, kept, typename L::Float{}));
  }

  /// MurmurHash3's 32-bit finaliser, which SIMD units can run.
  template <class Bits>
  OVERSPILL_SHARED static Bits scramble(Bits bits) {
    bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16U);
  }
};

}  // namespace overspill::kernels
