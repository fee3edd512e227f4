// Products of 16-bit numbers, for a device or a library that is not fast at them. Parts of the
// operands are copied into the workspace as floats, and so are the sums until they are whole.
#pragma once

#include <algorithm>

#include "kernels/call.hpp"

namespace overspill::kernels {

inline CopyColumns dense_copy(Reals from, MutableReals to, Index count) {
  return {from, count, to, count, 1, count};
}

/// The largest blocks whose floats fit into `bytes`, as a product of those sizes.
inline MatMul block_of(const MatMul& call, Index bytes) {
  MatMul block = call;
  while (block.batch * (block.m * block.k + block.k * block.n + block.m * block.n) * kFloatBytes >
         bytes) {
    Index& longest = block.m >= greater(block.n, block.k) ? block.m
                     : block.k >= block.n                 ? block.k
                                                          : block.n;
    Index& size = block.batch > 1 ? block.batch : longest;
    size =
        size > 16 ? ceil_div(size, 16) * 8 : ceil_div(size, 2);  // Whole vectors, where it can be.
  }
  return block;
}

/// The workspace must have MatMul::widening_bytes beyond what a product of floats needs.
inline void multiply_widened(Launcher& launcher, const MatMul& call) {
  const MatMul most = block_of(
      call, MatMul::widening_bytes(call.m, call.n, call.k, call.batch) - MatMul::kLeastWorkspace);
  Workspace rest = call.workspace;
  const MutableReals a = rest.take(most.batch * most.m * most.k);
  const MutableReals b = rest.take(most.batch * most.k * most.n);
  const MutableReals c = rest.take(most.batch * most.m * most.n);
  const bool keeps_b = most.batch == call.batch && most.k == call.k && most.n == call.n;
  const auto part = [](Index first, Index size, Index all) {
    return Range{first, lesser(first + size, all)};
  };
  const auto size = [](Range range) { return range.end - range.begin; };

  for (Index first = 0; first < call.batch; first += most.batch) {
    const Index batch = size(part(first, most.batch, call.batch));  // Several are whole matrices.
    const auto widen = [&](Reals from, bool is_transposed, Range rows, Index height, Range columns,
                           Index width, MutableReals to) {
      if (is_transposed) std::swap(rows, columns);
      const Index stride = is_transposed ? height : width;
      launcher.launch(
          CopyColumns{from + first * height * width + rows.begin * stride + columns.begin, stride,
                      to, size(columns), batch * size(rows), size(columns)});
    };
    for (Index cell = 0; cell < ceil_div(call.m, most.m) * ceil_div(call.n, most.n); ++cell) {
      const Range rows = part(cell / ceil_div(call.n, most.n) * most.m, most.m, call.m);
      const Range columns = part(cell % ceil_div(call.n, most.n) * most.n, most.n, call.n);
      if (call.accumulate) widen(call.c, false, rows, call.m, columns, call.n, c);
      for (Index done = 0; done < call.k; done += most.k) {
        const Range depth = part(done, most.k, call.k);
        widen(call.a, call.transpose_a, rows, call.m, depth, call.k, a);
        if (!keeps_b || cell == 0)
          widen(call.b, call.transpose_b, depth, call.k, columns, call.n, b);
        launcher.launch(MatMul{a, call.transpose_a, b, call.transpose_b, c, size(rows),
                               size(columns), size(depth), call.accumulate || done > 0, rest,
                               batch});
      }
      launcher.launch(CopyColumns{c, size(columns),
                                  call.c + (first * call.m + rows.begin) * call.n + columns.begin,
                                  call.n, batch * size(rows), size(columns)});
    }
  }
}

/// The workspace must have ConvShape::widening_bytes. Half of any more goes to more images at once.
inline void convolve_widened(Launcher& launcher, const Convolve& call) {
  const ConvShape& shape = call.shape;
  const bool learns = call.pass == ConvPass::weight_gradient;
  const Index weight_count = shape.outputs * shape.filter();
  Workspace rest = call.workspace;
  const MutableReals weights = learns ? call.result : rest.take(weight_count);
  const Index most = std::clamp<Index>(
      (call.workspace.bytes - shape.least_workspace_bytes()) / (2 * shape.image_bytes()), 1,
      shape.images);
  const Index each = ceil_div(shape.images, ceil_div(shape.images, most));
  const MutableReals x = rest.take(each * shape.input_image());
  const MutableReals y = rest.take(each * shape.output_image());
  const bool goes_back = call.pass == ConvPass::input_gradient;
  const Index read = goes_back ? shape.output_image() : shape.input_image();
  const Index other = goes_back ? shape.input_image() : shape.output_image();

  if (!learns) launcher.launch(dense_copy(call.second, weights, weight_count));
  for (Index first = 0; first < shape.images; first += each) {
    Convolve part{call.pass,
                  shape,
                  goes_back ? y : x,
                  learns ? y : weights,
                  learns      ? weights
                  : goes_back ? x
                              : y,
                  learns && (call.accumulate || first > 0),
                  rest};
    const Index images = part.shape.images = lesser(each, shape.images - first);
    launcher.launch(dense_copy(call.first + first * read, goes_back ? y : x, images * read));
    if (learns) launcher.launch(dense_copy(call.second + first * other, y, images * other));
    launcher.launch(part);
    if (!learns)
      launcher.launch(dense_copy(part.result, call.result + first * other, images * other));
  }
}

}  // namespace overspill::kernels
