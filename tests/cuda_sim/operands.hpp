// The rules that cuBLAS and cuDNN put on the memory they are given.
#pragma once

#include <cstring>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "kernels/lanes.hpp"

namespace overspill::sim {

struct Buffer {
  const void* data = nullptr;
  std::size_t bytes = 0;

  void check(std::size_t alignment, const char* misaligned) const {
    require(reinterpret_cast<std::uintptr_t>(data) % alignment == 0, misaligned);
    require(bytes == 0 || space_of(data, bytes) == Space::device,
            "a library is given memory that is not on the device");
  }
  void check_as_operand() const { check(16, "a library's operand is not aligned to 16 bytes"); }
  void check_as_workspace(std::size_t least) const {
    check(256, "a workspace is not aligned to 256 bytes");
    require(bytes >= least, "a workspace is too short");
  }

  /// A library may leave anything in its workspace, before it reads its operands or after.
  void scribble() const {
    if (bytes == 0) return;
    touch(data, bytes, Use::write);
    std::memset(const_cast<void*>(data), 0xff, bytes);
  }
};

/// At a beta of zero the old value is not read, so it may be NaN.
inline void blend(kernels::MutableReals result, float alpha, double value, float beta) {
  using kernels::AnyNumber;
  AnyNumber::store(result, static_cast<float>(
                               beta == 0 ? alpha * value
                                         : alpha * value + double{beta} * AnyNumber::load(result)));
}

/// Real libraries would compute without tensor cores, or refuse. Our back end should never ask.
inline void note_format(kernels::Format format) {
  if (format == kernels::Format::f32) return;
  require(card().compute_capability >= (format == kernels::Format::f16 ? 70 : 80),
          "a library is given 16-bit numbers that the card has no tensor cores for");
  ++log().narrow_calls;
}

}  // namespace overspill::sim
