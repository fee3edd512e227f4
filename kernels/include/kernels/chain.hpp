// A short program of element-wise steps, which makes one trip through memory.
#pragma once

#include <algorithm>

#include "kernels/dropout.hpp"
#include "kernels/functions.hpp"

namespace overspill::kernels {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

/// Each element has `kSlots` numbers to work in. The inputs start in the first of them.
struct Chain {
  static constexpr int kSlots = 8;
  static constexpr int kMostSteps = 16;
  static constexpr int kMostAxes = 5;

  enum class Kind : std::uint8_t {
    function,
    gradient,  ///< The second operand times the function's slope at the first.
    binary,
    dropout,
  };

  struct Step {
    Kind kind = Kind::function;
    BinaryOp binary = BinaryOp::add;
    std::uint8_t first = 0;
    std::uint8_t second = 0;  ///< A slot that holds a number, even if the step has no use for it.
    std::uint8_t result = 0;
    Function function{};
    DropoutMask mask;
    MutableReals y;  ///< Where the result is stored, if it is.
  };

  struct Input {
    Reals x;
    Index sample_stride = 0;
    bool is_dense = true;                ///< Within a sample. Otherwise the strides count.
    std::uint32_t strides[kMostAxes]{};  ///< By axis. The first is 0 or 1.
  };

  /// Of one sample, from the innermost.
  struct Axis {
    Index size = 1;
    Divisor divisor{1};
  };

  Index samples = 1;
  Index elements = 0;  ///< Of each.
  Axis axes[kMostAxes];
  Input inputs[kSlots];
  Step steps[kMostSteps];
  int axis_count = 0;
  int input_count = 0;
  int step_count = 0;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const {
    return std::ranges::any_of(inputs, [](const Input& one) { return one.x.is_narrow(); }) ||
           std::ranges::any_of(steps, [](const Step& one) { return one.y.is_narrow(); });
  }
  [[nodiscard]] OVERSPILL_SHARED Reals address(const Input& input, Index sample,
                                               Index element) const {
    Reals at = input.x + sample * input.sample_stride;
    if (input.is_dense) return at + element;
    for (int axis = 0; axis < axis_count; ++axis) {
      const Index rest = axes[axis].divisor.divide(element);
      at = at + (element - rest * axes[axis].size) * input.strides[axis];
      element = rest;
    }
    return at;
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace overspill::kernels
