#include <algorithm>

#include "operators/fusable.hpp"

namespace overspill {
using namespace operators;
using kernels::MatMul;

Forward operators::emit_product(Tape& tape, SlotId x, SlotId weight, std::optional<SlotId> bias,
                                Index inputs, float slope) {
  const Index m = tape.elements(x) / inputs;
  const Index n = tape.elements(weight) / inputs;
  const Index k = inputs;
  const SlotId y = tape.tiled(m * n);
  // `workspace` takes a tile's rows.
  const auto product = [=](const char* name, const Operands& reads, auto workspace) {
    return graph::Node{.name = name,
                       .reads = reads,
                       .flops_per_sample = 2.0 * static_cast<double>(m * n * k),
                       .workspace = [=](Index samples) { return workspace(samples * m); }};
  };
  const auto for_y = [=](Index all) { return MatMul::workspace_bytes(all, n, k); };
  const auto for_dw = [=](Index all) { return MatMul::workspace_bytes(n, k, all); };
  const auto for_dx = [=](Index all) { return MatMul::workspace_bytes(all, k, n); };
  graph::Node node = product("linear", {x, weight}, for_y);
  const Epilogue epilogue(tape, node, y, n, bias, slope);
  node.run = [=](const Binding& b) {
    b.launch(MatMul{b[x], false, b[weight], true, b[y], b.samples * m, n, k, false, b.workspace});
    epilogue.run(b);
  };
  tape.emit(std::move(node));

  return {y, [=](Tape& back, SlotId after) {
            const SlotId dy = epilogue.backward(back, after);
            emit_gradient(back, weight, product("linear weight gradient", {x, dy}, for_dw),
                          [=](const Binding& b, float* dw) {
                            b.launch(MatMul{b[dy], true, b[x], false, dw, n, k, b.samples * m,
                                            b.accumulate(), b.workspace});
                          });
            emit_gradient(back, x, product("linear input gradient", {dy, weight}, for_dx),
                          [=](const Binding& b, float* dx) {
                            b.launch(MatMul{b[dy], false, b[weight], false, dx, b.samples * m, k, n,
                                            false, b.workspace});
                          });
          }};
}

Forward Linear::operator()(Tape& tape, const Operands& in) const {
  const SlotId weight = tape.parameter(weights.weight, slice);
  std::optional<SlotId> bias;
  if (weights.bias) bias = tape.parameter(*weights.bias, slice);
  return emit_product(tape, in[0], weight, bias, inputs, slope);
}

std::vector<kernels::Range> operators::row_slices(Index rows, Index columns) {
  const Index most_rows = std::max<Index>(kMostSliceElements / columns, 1);
  const Index count = kernels::ceil_div(rows, most_rows);
  std::vector<kernels::Range> slices;
  for (Index i = 0; i < count; ++i) slices.push_back({rows * i / count, rows * (i + 1) / count});
  return slices;
}

Tensor linear(const Tensor& x, const std::string& name, const LinearOptions& options) {
  const TensorType type = Operand("linear " + name, x).channels_last();
  Shape shape(type.shape.size(), 1);
  shape[0] = options.outputs;
  shape[1] = type.channels();
  const Weights weights = declare_weights(x, name, shape, options.bias, options.init);

  std::vector<Tensor> slices;
  for (const kernels::Range slice : row_slices(shape[0], shape[1])) {
    slices.push_back(Access::apply({x}, type.with_channels(slice.end - slice.begin),
                                   Linear{weights, slice, type.rows(), shape[1]}, name));
  }
  return concat(slices);
}

}  // namespace overspill
