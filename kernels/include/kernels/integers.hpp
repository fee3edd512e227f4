// Arithmetic on integers, which is exact, and wraps around as PyTorch's does.
#pragma once

#include "kernels/functions.hpp"
#include "kernels/strided.hpp"

namespace overspill::kernels {

enum class Number : std::uint8_t { float32, int32, int64, uint8 };

struct Numbers {
  const void* data;
  Number type;

  [[nodiscard]] OVERSPILL_SHARED float real(Index i) const {
    return type == Number::float32 ? static_cast<const float*>(data)[i]
                                   : static_cast<float>(integer(i));
  }
  /// A float is rounded towards zero. One that is out of range, or NaN, gives the least integer.
  [[nodiscard]] OVERSPILL_SHARED Index whole(Index i) const {
    if (type != Number::float32) return integer(i);
    const float value = real(i);
    return fabsf(value) < 0x1p63F ? static_cast<Index>(value) : INT64_MIN;
  }

 private:
  [[nodiscard]] OVERSPILL_SHARED Index integer(Index i) const {
    if (type == Number::uint8) return static_cast<const std::uint8_t*>(data)[i];
    return type == Number::int32 ? static_cast<const std::int32_t*>(data)[i]
                                 : static_cast<const Index*>(data)[i];
  }
};

/// To float32 or int64.
struct Convert {
  Numbers x;
  void* y;
  Number to;
  Index count;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    if (to == Number::int64) {
      static_cast<Index*>(y)[i] = x.whole(i);
    } else {
      static_cast<float*>(y)[i] = x.real(i);
    }
  }
};

/// A function of two tensors, stored densely in the order of the walk. A comparison writes floats,
/// and the other functions integers.
struct CombineIntegers {
  BinaryOp function;
  const Index* first;
  const Index* second;
  void* y;
  Walk walk;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return walk.grid(nullptr, nullptr); }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Walk::Place place = walk.place(row, column);
    const Index cell = row * walk.inner().size + column;
    const Index a = first[place.first];
    const Index b = second[place.second];
    if (function == BinaryOp::greater || function == BinaryOp::equal) {
      static_cast<float*>(y)[cell] = (function == BinaryOp::equal ? a == b : a > b) ? 1 : 0;
      return;
    }
    const auto left = static_cast<std::uint64_t>(a);
    const auto right = static_cast<std::uint64_t>(b);
    static_cast<std::uint64_t*>(y)[cell] = function == BinaryOp::add        ? left + right
                                           : function == BinaryOp::subtract ? left - right
                                           : function == BinaryOp::multiply ? left * right
                                           : right != 0                     ? left
                                                                            : 0;
  }
};

/// The sum or the maximum along the middle axis of [groups, group, columns].
struct ReduceIntegers {
  const Index* x;
  Index* y;
  Index groups;
  Index group;
  Index columns;
  bool is_max;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {groups, columns, group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index* from = x + row * group * columns + column;
    Index most = *from;
    std::uint64_t sum = 0;
    for (Index i = 0; i < group; ++i) {
      const Index value = from[i * columns];
      most = value > most ? value : most;
      sum += static_cast<std::uint64_t>(value);
    }
    y[row * columns + column] = is_max ? most : static_cast<Index>(sum);
  }
};

}  // namespace overspill::kernels
