#include "kernels/trees.hpp"
#include "operators/general.hpp"

namespace overspill::operators {

Forward DepthwiseConvolution::operator()(Tape& tape, const Operands& in) const {
  const SlotId x = in[0];
  const SlotId w = in[1];
  const Index lines = shape.images * shape.down.output;
  const Index weights = tape.elements(w);
  const SlotId y = tape.tiled(lines * shape.across.output * shape.channels);
  const double flops = 2.0 * static_cast<double>(tape.elements(y) * shape.taps());
  const auto tile = [one = shape](const Binding& b) {
    return kernels::DepthwiseShape{b.samples * one.images, one.down, one.across, one.channels};
  };
  tape.emit({.name = "depthwise conv2d",
             .reads = in,
             .writes = {y},
             .flops_per_sample = flops,
             .run = [=](const Binding& b) {
               b.launch(kernels::Depthwise{b[x], b[w], b[y], tile(b)});
             }});
  return {y, [=](Tape& back, SlotId dy) {
            const auto workspace = [=](Index samples) {
              return kernels::parts_floats(samples * lines, weights) * kernels::kFloatBytes;
            };
            emit_gradient(
                back, w,
                {.name = "depthwise conv2d weight gradient",
                 .reads = {x, dy},
                 .flops_per_sample = flops,
                 .workspace = workspace},
                [=](const Binding& b, float* dw) {
                  const Index parts = b.samples * lines;
                  b.launch(kernels::DepthwiseWeightParts{b[x], b[dy], b.scratch(), tile(b)});
                  kernels::sum_all_rows(
                      b.launcher, {b.scratch(), dw, parts, parts, weights, 1.0F, b.accumulate()},
                      b.scratch() + parts * weights);
                });
            emit_gradient(back, x,
                          {.name = "depthwise conv2d input gradient",
                           .reads = {dy, w},
                           .flops_per_sample = flops},
                          [=](const Binding& b, float* dx) {
                            b.launch(kernels::DepthwiseInputGradient{b[dy], b[w], dx, tile(b)});
                          });
          }};
}

}  // namespace overspill::operators
