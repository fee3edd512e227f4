// The vocabulary of maths that is written once for both back ends.
//
// Such a kernel is a struct of arguments with two members. `grid()` gives its rows and columns, and
// `at<L>(row, column)` computes `L::kWidth` adjacent columns of one row. CUDA calls it with
// OneLane, a thread a cell; the CPU calls it with SIMD lanes. Cells are independent of each other,
// so the bits never depend on how a grid is divided.
#pragma once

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
  OVERSPILL_SHARED static Float gather(const float* from, Index /*stride*/) { return *from; }
  OVERSPILL_SHARED static Float sqrt(Float value) { return sqrtf(value); }
  OVERSPILL_SHARED static Bits lane_numbers() { return 0; }
};

OVERSPILL_SHARED constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
OVERSPILL_SHARED constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
OVERSPILL_SHARED constexpr Index greater(Index a, Index b) { return a > b ? a : b; }

/// Scratch memory that a kernel may use during one call. Aligned to 256 bytes.
struct Workspace {
  void* data = nullptr;
  Index bytes = 0;
};

inline constexpr Index kFloatBytes = sizeof(float);

}  // namespace overspill::kernels
