#pragma once

#include "kernels/integers.hpp"

namespace overspill::kernels {

/// The places of each row's first `k` numbers in order. Equal ones keep their order, and NaN is the
/// greatest, as in PyTorch's stable sort.
struct Sort {
  Numbers x;  ///< Of float32 or int64.
  std::int32_t* places;
  Index rows;
  Index columns;
  Index k;
  bool descending;
  Workspace workspace;

  static Index workspace_bytes(Index elements) { return elements * Index{sizeof(std::uint64_t)}; }

  /// Keys rise in the wanted order. That of a float has its low 32 bits free.
  [[nodiscard]] OVERSPILL_SHARED std::uint64_t key(Index i) const {
    if (x.type != Number::float32) {
      const std::uint64_t rising = static_cast<std::uint64_t>(x.whole(i)) ^ std::uint64_t{1} << 63U;
      return descending ? ~rising : rising;
    }
    const auto bits = __builtin_bit_cast(std::uint32_t, x.real(i) + 0.0F);  // Without a -0.
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rising = is_nan ? ~0U : bits >> 31U != 0 ? ~bits : bits | 1U << 31U;
    return std::uint64_t{descending ? ~rising : rising} << 32U;
  }

  /// A card doubles the length of its sorted runs in each launch.
  [[nodiscard]] Index card_passes() const {
    Index passes = 1;
    while (Index{1} << passes < columns) ++passes;
    return passes;
  }
};

}  // namespace overspill::kernels
