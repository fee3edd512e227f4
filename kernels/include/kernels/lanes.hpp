// The vocabulary of maths that is written once for both back ends.
//
// Such a kernel is a struct of arguments with two members. `grid()` gives its rows and columns, and
// `at<L>(row, column)` computes `L::kWidth` adjacent columns of one row: up to four for a CUDA
// thread, and up to a cache line on the CPU. Cells are independent of each other, and a column's
// lanes follow from the grid alone, so the bits never depend on how the work is divided.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define OVERSPILL_SHARED __host__ __device__ __forceinline__
#else
#define OVERSPILL_SHARED [[gnu::always_inline]] inline
#endif

namespace overspill::kernels {

using Index = std::int64_t;

struct Grid {
  Index rows = 0;
  Index columns = 0;
  Index depth = 1;  ///< Roughly how many elements one cell visits, to size units of work.
  /// Whether four lanes lie on a 16-byte boundary, given that `columns` is a multiple of four.
  bool aligned = true;
};

/// A kernel whose cells walk down `rows` rows names its matrices in a member `stripes()`. The CPU
/// then fetches them in order of address, which its own prefetcher would not work out.
struct Stripes {
  Index rows;
  std::array<const float*, 4> matrices;  ///< Any may be null.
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
  OVERSPILL_SHARED static Float sqrt(Float value) { return sqrtf(value); }
  OVERSPILL_SHARED static Bits lane_numbers() { return 0; }
};

/// Whether a step must change nothing, because its `loss` is given and is not finite.
OVERSPILL_SHARED bool is_void_step(const float* loss) {
  return loss != nullptr && !(fabsf(*loss) < INFINITY);
}

/// `mask ? a : b`, lane by lane.
template <class Mask, class Lanes>
OVERSPILL_SHARED Lanes where(Mask mask, Lanes a, Lanes b) {
  return mask ? a : b;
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
};

inline constexpr Index kFloatBytes = sizeof(float);

}  // namespace overspill::kernels
