// What a step asks of a CUDA card, counted without one. docs/performance.md gives the rules.
#pragma once

#include "execution/compiler.hpp"

namespace overspill::execution {

struct KernelCounts {
  std::size_t launches = 0;  ///< Of our kernels, with memsets and library calls.
  std::size_t bytes = 0;     ///< Each operand of a call once, or twice if it is changed in place.

  KernelCounts& operator+=(const KernelCounts& other) {
    launches += other.launches;
    bytes += other.bytes;
    return *this;
  }
};

/// For each call that the task makes, in order.
std::vector<KernelCounts> count_calls(const CompiledStep& step, std::size_t task);

/// With the tasks that are recomputed.
KernelCounts count_step(const CompiledStep& step);

}  // namespace overspill::execution
