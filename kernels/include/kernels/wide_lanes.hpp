// Lanes of twice the width, for the back ends. Kernels see only their operators and `where`.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels::wide {

template <class Half>
struct Pair {
  Half low;
  Half high;
};

template <class T>
inline constexpr bool kIsPair = false;
template <class Half>
inline constexpr bool kIsPair<Pair<Half>> = true;

template <class Half>
OVERSPILL_SHARED Pair<Half> join(Half low, Half high) {
  return {low, high};
}

/// A scalar serves both halves.
template <bool kHigh, class T>
OVERSPILL_SHARED auto half(T value) {
  if constexpr (!kIsPair<T>) {
    return value;
  } else if constexpr (kHigh) {
    return value.high;
  } else {
    return value.low;
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): an operator cannot be put in parentheses.
#define OVERSPILL_PAIR_OPERATOR(op)                                                \
  template <class A, class B>                                                      \
  requires(kIsPair<A> || kIsPair<B>) OVERSPILL_SHARED auto operator op(A a, B b) { \
    return join(half<false>(a) op half<false>(b), half<true>(a) op half<true>(b)); \
  }
// NOLINTEND(bugprone-macro-parentheses)
OVERSPILL_PAIR_OPERATOR(+)
OVERSPILL_PAIR_OPERATOR(-)
OVERSPILL_PAIR_OPERATOR(*)
OVERSPILL_PAIR_OPERATOR(/)
OVERSPILL_PAIR_OPERATOR(&)
OVERSPILL_PAIR_OPERATOR(^)
OVERSPILL_PAIR_OPERATOR(>>)
OVERSPILL_PAIR_OPERATOR(>)
OVERSPILL_PAIR_OPERATOR(>=)
OVERSPILL_PAIR_OPERATOR(==)
#undef OVERSPILL_PAIR_OPERATOR

template <class Half, class B>
OVERSPILL_SHARED void operator+=(Pair<Half>& a, B b) {
  a = a + b;
}

template <class Mask, class Half>
OVERSPILL_SHARED Pair<Half> where(Pair<Mask> mask, Pair<Half> a, Pair<Half> b) {
  using kernels::where;
  return {where(mask.low, a.low, b.low), where(mask.high, a.high, b.high)};
}

template <class L>
struct Twice {
  using Float = Pair<typename L::Float>;
  using Int = Pair<typename L::Int>;
  using Bits = Pair<typename L::Bits>;
  static constexpr Index kWidth = 2 * L::kWidth;

  template <class Element>
  OVERSPILL_SHARED static auto load(const Element* from) {
    return join(L::load(from), L::load(from + L::kWidth));
  }
  template <class Element, class Half>
  OVERSPILL_SHARED static void store(Element* to, Pair<Half> value) {
    L::store(to, value.low);
    L::store(to + L::kWidth, value.high);
  }
  template <class Element>
  OVERSPILL_SHARED static auto gather(const Element* from, Index stride) {
    return join(L::gather(from, stride), L::gather(from + L::kWidth * stride, stride));
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Float widen(Bits bits) {
    return {L::template widen<kFormat>(bits.low), L::template widen<kFormat>(bits.high)};
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Bits narrow(Float value) {
    return {L::template narrow<kFormat>(value.low), L::template narrow<kFormat>(value.high)};
  }
  OVERSPILL_SHARED static Float sqrt(Float value) {
    return {L::sqrt(value.low), L::sqrt(value.high)};
  }
  OVERSPILL_SHARED static Bits lane_numbers() {
    return {L::lane_numbers(), L::lane_numbers() + static_cast<std::uint32_t>(L::kWidth)};
  }
};

}  // namespace overspill::kernels::wide
