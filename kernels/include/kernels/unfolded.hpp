#pragma once

#include "kernels/call.hpp"

namespace overspill::kernels {

/// A convolution of floats as matrix products on as many unfolded windows as the workspace holds.
/// It takes any shape, so back ends fall back on it when their library has no deterministic
/// algorithm that fits.
inline void convolve_by_products(Launcher& launcher, const Convolve& call) {
  const ConvShape& shape = call.shape;
  const Index filter = shape.filter();
  const Index outputs = shape.group_outputs();
  const Index groups = shape.groups;
  // Groups make a batch of products. Each needs its own outputs in a matrix, and those are the
  // windows of a 1 x 1 convolution on y.
  const bool is_grouped = groups > 1;
  const auto each = [](const Slide& slide) { return Slide::identity(slide.output); };
  const ConvShape by_group{shape.images,  each(shape.down), each(shape.across), shape.outputs,
                           shape.outputs, groups,           each(shape.deep)};
  const Workspace library{call.workspace.data, MatMul::kLeastWorkspace};
  const Index pixel_floats = groups * filter + (is_grouped ? shape.outputs : 0);
  // A multiple of four pixels keeps every operand on a 16-byte boundary.
  const Index most = (call.workspace.bytes - library.bytes) / (4 * pixel_floats * kFloatBytes) * 4;
  float* windows = static_cast<float*>(library.data) + library.bytes / kFloatBytes;
  float* grouped = windows + most * groups * filter;
  const Index all = shape.pixels();
  for (Index first = 0; first < all; first += most) {
    const Index count = lesser(most, all - first);
    const Range pixels{first, first + count};
    const Index offset = first * shape.outputs;
    const auto matrices_of = [&](const float* dy) -> const float* {
      if (!is_grouped) return dy + offset;
      launcher.launch(Unfold{dy, grouped, by_group, pixels});
      return grouped;
    };
    if (call.pass == ConvPass::input_gradient) {
      launcher.launch(MatMul{matrices_of(call.first.floats()), false, call.second.floats(), false,
                             windows, count, filter, outputs, false, library, groups});
      launcher.launch(Fold{windows, call.result.floats(), shape, pixels});
      continue;
    }
    launcher.launch(Unfold{call.first.floats(), windows, shape, pixels});
    if (call.pass == ConvPass::forward) {
      launcher.launch(MatMul{windows, false, call.second.floats(), true,
                             is_grouped ? grouped : call.result.floats() + offset, count, outputs,
                             filter, false, library, groups});
      if (is_grouped) launcher.launch(Fold{grouped, call.result.floats(), by_group, pixels});
    } else {
      launcher.launch(MatMul{matrices_of(call.second.floats()), true, windows, false,
                             call.result.floats(), outputs, filter, count,
                             call.accumulate || first > 0, library, groups});
    }
  }
}

}  // namespace overspill::kernels
