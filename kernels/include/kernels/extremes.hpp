// What maxima over rows and over windows share.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Where maxima were found: a byte each if that is enough, and else an int32.
struct Winners {
  void* data = nullptr;
  bool wide = false;

  static constexpr Index kMostInByte = 256;

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Int load(Index i) const {
    return wide ? L::load(static_cast<const std::int32_t*>(data) + i)
                : L::load(static_cast<const std::uint8_t*>(data) + i);
  }
  template <class L>
  OVERSPILL_SHARED void store(Index i, typename L::Int place) const {
    if (wide) {
      L::store(static_cast<std::int32_t*>(data) + i, place);
    } else {
      L::store(static_cast<std::uint8_t*>(data) + i, place);
    }
  }
};

/// Finds the first value that is greatest once it is multiplied by its channel's scale. BatchNorm
/// and an activation keep that order, so they can follow a maximum that the model puts after them.
template <class L>
class Extreme {
 public:
  using Float = typename L::Float;
  using Int = typename L::Int;

  /// Without `scales` it is the plain maximum.
  OVERSPILL_SHARED Extreme(const float* scales, Index channel, Float first, Int first_place)
      : first_(first), sign_(Float{} + 1.0F), place_(first_place) {
    if (scales != nullptr) {
      const Float scale = L::load(scales + channel);
      sign_ = where(scale > 0.0F, sign_, where(scale == 0.0F, Float{}, Float{} - 1.0F));
    }
    best_ = first * sign_;
  }

  OVERSPILL_SHARED void offer(Float value, Int place) {
    const Float key = value * sign_;
    place_ = where(key > best_, place, place_);
    best_ = where(key > best_, key, best_);
  }

  [[nodiscard]] OVERSPILL_SHARED Float value() const {
    return where(sign_ == 0.0F, first_, best_ * sign_);
  }
  [[nodiscard]] OVERSPILL_SHARED Int place() const { return place_; }

 private:
  Float first_;
  Float sign_;
  Float best_;
  Int place_;
};

}  // namespace overspill::kernels
