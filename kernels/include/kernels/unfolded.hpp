#pragma once

#include "kernels/call.hpp"

namespace overspill::kernels {

/// A convolution as matrix products on as many unfolded windows as the workspace holds. It takes
/// any shape, so back ends fall back on it when their library has no deterministic algorithm that
/// fits.
inline void convolve_by_products(Launcher& launcher, const Convolve& call) {
  const ConvShape& shape = call.shape;
  const Index filter = shape.filter();
  const Workspace library{call.workspace.data, MatMul::kLeastWorkspace};
  float* windows = static_cast<float*>(library.data) + library.bytes / kFloatBytes;
  // A multiple of four pixels keeps every operand on a 16-byte boundary.
  const Index most = (call.workspace.bytes - library.bytes) / (4 * filter * kFloatBytes) * 4;
  const Index all = shape.pixels();
  for (Index first = 0; first < all; first += most) {
    const Index count = lesser(most, all - first);
    const Range pixels{first, first + count};
    const Index offset = first * shape.outputs;
    if (call.pass == ConvPass::input_gradient) {
      launcher.launch(MatMul{call.first + offset, false, call.second, false, windows, count, filter,
                             shape.outputs, false, library});
      launcher.launch(Fold{windows, call.result, shape, pixels});
      continue;
    }
    launcher.launch(Unfold{call.first, windows, shape, pixels});
    if (call.pass == ConvPass::forward) {
      launcher.launch(MatMul{windows, false, call.second, true, call.result + offset, count,
                             shape.outputs, filter, false, library});
    } else {
      launcher.launch(MatMul{call.second + offset, true, windows, false, call.result, shape.outputs,
                             filter, count, call.accumulate || first > 0, library});
    }
  }
}

}  // namespace overspill::kernels
