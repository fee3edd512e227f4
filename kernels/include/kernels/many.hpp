#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// As many of the largest kernel as fit into the 4 KiB that a CUDA launch can take.
inline constexpr Index kMostTensors = 32;

/// Grid kernels of one row each, on tensors of floats that are apart, as one launch.
template <class Kernel>
struct Many {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members are not device functions.
  Kernel items[kMostTensors]{};
  Index count = 0;

  void add(const Kernel& item) { items[count++] = item; }
};

}  // namespace overspill::kernels
