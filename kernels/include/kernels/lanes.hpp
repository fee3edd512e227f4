// The vocabulary of maths that is written once for both back ends.
//
// Such a kernel is a struct of arguments with two members. `grid()` gives its rows and columns, and
// `at<L>(row, column)` computes `L::kWidth` adjacent columns of one row: 16 bytes for a CUDA
// thread, and up to a cache line on the CPU. Cells are independent of each other, and a column's
// lanes follow from the grid alone, so the bits never depend on how the work is divided.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/reals.hpp"

namespace overspill::kernels {

struct Grid {
  Index rows = 0;
  Index columns = 0;
  Index depth = 1;  ///< Roughly how many elements one cell visits, to size units of work.
  /// Whether a CUDA thread's lanes lie on a 16-byte boundary, given that they divide `columns`.
  bool aligned = true;
};

/// A kernel whose cells walk down `rows` rows names its matrices in a member `stripes()`. The CPU
/// then fetches them in order of address, which its own prefetcher would not work out.
struct Stripes {
  Index rows;
  std::array<Reals, 4> matrices;  ///< Any may be null.
};

struct OneLane {
  using Float = float;
  using Int = std::int32_t;
  using Bits = std::uint32_t;
  static constexpr Index kWidth = 1;

  OVERSPILL_SHARED static Float load(const float* from) { return *from; }
  OVERSPILL_SHARED static Int load(const std::int32_t* from) { return *from; }
  OVERSPILL_SHARED static Int load(const std::uint8_t* from) { return *from; }
  OVERSPILL_SHARED static void store(float* to, Float value) { *to = value; }
  OVERSPILL_SHARED static void store(std::int32_t* to, Int value) { *to = value; }
  OVERSPILL_SHARED static void store(std::uint8_t* to, Int value) {
    *to = static_cast<std::uint8_t>(value);
  }
  OVERSPILL_SHARED static void store_shared(float* to, Float value) { *to = value; }
  OVERSPILL_SHARED static Float gather(const float* from, Index /*stride*/) { return *from; }
  OVERSPILL_SHARED static Bits gather(const std::uint16_t* from, Index /*stride*/) { return *from; }
  OVERSPILL_SHARED static Float sqrt(Float value) { return sqrtf(value); }
  OVERSPILL_SHARED static Bits lane_numbers() { return 0; }

  OVERSPILL_SHARED static Bits load(const std::uint16_t* from) { return *from; }
  OVERSPILL_SHARED static void store(std::uint16_t* to, Bits bits) {
    *to = static_cast<std::uint16_t>(bits);
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Float widen(Bits bits) {
    return kFormat == Format::f16 ? from_f16<Float>(bits) : from_bf16<Float>(bits);
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Bits narrow(Float value) {
    return kFormat == Format::f16 ? to_f16<Bits>(value) : to_bf16<Bits>(value);
  }
};

/// Lanes for a kernel whose Reals are all floats.
template <class L>
struct Plain : L {
  using L::load;
  using L::store;

  OVERSPILL_SHARED static typename L::Float load(Reals from) { return L::load(from.floats()); }
  OVERSPILL_SHARED static void store(MutableReals to, typename L::Float value) {
    L::store(to.floats(), value);
  }
  OVERSPILL_SHARED static typename L::Float gather(Reals from, Index stride) {
    return L::gather(from.floats(), stride);
  }
};

/// Lanes for Reals of any format. All threads take the same branches.
template <class L>
struct Mixed : L {
  using Float = typename L::Float;
  using L::load;
  using L::store;

  OVERSPILL_SHARED static Float load(Reals from) {
    return from.is_narrow() ? widened(L::load(from.halves()), from.format())
                            : L::load(from.floats());
  }
  OVERSPILL_SHARED static void store(MutableReals to, Float value) {
    if (!to.is_narrow()) return L::store(to.floats(), value);
    if (to.format() == Format::f16)
      return L::store(to.halves(), L::template narrow<Format::f16>(value));
    L::store(to.halves(), L::template narrow<Format::bf16>(value));
  }
  OVERSPILL_SHARED static Float gather(Reals from, Index stride) {
    return from.is_narrow() ? widened(L::gather(from.halves(), stride), from.format())
                            : L::gather(from.floats(), stride);
  }

 private:
  OVERSPILL_SHARED static Float widened(typename L::Bits bits, Format format) {
    if (format == Format::f16) return L::template widen<Format::f16>(bits);
    return L::template widen<Format::bf16>(bits);
  }
};

/// Reads and writes one number of any format.
using AnyNumber = Mixed<OneLane>;

/// The columns in a CUDA thread's 16 bytes.
constexpr Index card_lanes(bool is_narrow) { return is_narrow ? 8 : 4; }

template <class Kernel>
bool is_narrow(const Kernel& kernel) {
  if constexpr (MixedKernel<Kernel>) {
    return kernel.is_narrow();
  } else {
    return false;
  }
}

/// Whether a step must change nothing, because its `loss` is given and is not finite.
OVERSPILL_SHARED bool is_void_step(const float* loss) {
  return loss != nullptr && !(fabsf(*loss) < INFINITY);
}

OVERSPILL_SHARED constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
OVERSPILL_SHARED constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
OVERSPILL_SHARED constexpr Index greater(Index a, Index b) { return a > b ? a : b; }

/// For numbers from 0 to 2^32 - 1, such as places in a tile's tensor. A card has no 64-bit divider.
OVERSPILL_SHARED constexpr Index quotient(Index a, Index b) {
  return static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
}

/// Divides numbers below 2^31 by a multiplication, for inner loops.
class Divisor {
 public:
  explicit Divisor(Index divisor) {
    while ((Index{1} << (shift_ - 31)) < divisor) ++shift_;
    factor_ = (std::uint64_t{1} << shift_) / static_cast<std::uint64_t>(divisor) + 1;
  }
  [[nodiscard]] OVERSPILL_SHARED Index divide(Index number) const {
    return static_cast<Index>(static_cast<std::uint64_t>(number) * factor_ >> shift_);
  }

 private:
  unsigned shift_ = 31;
  std::uint64_t factor_;
};

/// Scratch memory that a kernel may use during one call. Aligned to 256 bytes.
struct Workspace {
  void* data = nullptr;
  Index bytes = 0;

  /// Gives up its start, for `count` numbers. The rest stays aligned.
  MutableReals take(Index count, Format format = Format::f32) {
    const Index taken = ceil_div(count * bytes_of(format), 256) * 256;
    const MutableReals start(data, format);
    data = static_cast<char*>(data) + taken;
    bytes -= taken;
    return start;
  }
};

}  // namespace overspill::kernels
