// Kernels that walk two tensors at once, each by strides of its own. A stride of zero repeats.
#pragma once

#include <stdexcept>
#include <vector>

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct Stride {
  Index size = 1;
  Index first = 0;  ///< The step in one tensor, in elements.
  Index second = 0;
};

class Walk {
 public:
  static constexpr std::size_t kMostAxes = 7;

  struct Place {
    Index first;
    Index second;
  };

  /// `axes` run from the outermost. The last gives the grid its columns.
  explicit Walk(const std::vector<Stride>& axes) : inner_(axes.back()) {
    if (axes.size() > kMostAxes) throw std::logic_error("a walk has too many axes");
    steps_ = inner_.first <= 1 && inner_.second <= 1 ? 0 : 1;
    for (std::size_t i = 0; i + 1 < axes.size(); ++i) {
      const Stride& axis = axes[axes.size() - 2 - i];
      outer_[i] = {axis, Divisor(axis.size)};
      rows_ *= axis.size;
      steps_ |= axis.first * inner_.first | axis.second * inner_.second;
    }
  }

  [[nodiscard]] Grid grid(Reals first, Reals second) const {
    const bool steps_align = steps_ % card_lanes(any_narrow(first, second)) == 0;
    return {rows_, inner_.size, 2, steps_align && are_aligned(first, second)};
  }
  /// As they were given, after some of size 1.
  [[nodiscard]] std::vector<Stride> axes() const {
    std::vector<Stride> all{inner_};
    for (const Outer& outer : outer_) all.insert(all.begin(), outer.axis);
    return all;
  }
  [[nodiscard]] OVERSPILL_SHARED const Stride& inner() const { return inner_; }

  [[nodiscard]] OVERSPILL_SHARED Place place(Index row, Index column) const {
    Place at{column * inner_.first, column * inner_.second};
    for (const Outer& outer : outer_) {
      const Index rest = outer.divisor.divide(row);
      const Index position = row - rest * outer.axis.size;
      at.first += position * outer.axis.first;
      at.second += position * outer.axis.second;
      row = rest;
    }
    return at;
  }

 private:
  struct Outer {
    Stride axis;
    Divisor divisor{1};
  };

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members are not device functions.
  Outer outer_[kMostAxes - 1];
  Stride inner_;
  Index rows_ = 1;
  Index steps_;  ///< The strides between rows, ORed. A power of two divides it if it divides each.
};

template <class L>
OVERSPILL_SHARED typename L::Float load_by(Reals from, Index stride) {
  if (stride == 1) return L::load(from);
  return stride == 0 ? typename L::Float{} + AnyNumber::load(from) : L::gather(from, stride);
}

/// Copies from the walk's first tensor to its second, whose columns must be adjacent.
struct Rearrange {
  Reals from;
  MutableReals to;
  Walk walk;

  [[nodiscard]] bool is_narrow() const { return any_narrow(from, to); }
  [[nodiscard]] Grid grid() const { return walk.grid(from, to); }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Walk::Place place = walk.place(row, column);
    L::store(to + place.second, load_by<L>(from + place.first, walk.inner().first));
  }
};

struct Fill {
  MutableReals y;
  Index count;
  float value;

  [[nodiscard]] bool is_narrow() const { return y.is_narrow(); }
  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    L::store(y + i, typename L::Float{} + value);
  }
};

}  // namespace overspill::kernels
