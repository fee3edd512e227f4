#include "operators/fusable.hpp"

namespace overspill {

using namespace operators;

Picked MaxPool::pick(Tape& tape, SlotId x, std::optional<SlotId> scales) const {
  const Index elements = images * down.output * across.output * channels;
  const Picked picked{tape.tiled(elements), tape.tiled_indices(elements, 1)};
  tape.emit({.name = "max_pool2d",
             .reads = present({x, scales}),
             .writes = {picked.values, picked.winners},
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::MaxPool{b[x], address_or_null(b, scales), b[picked.values],
                                         b.as<std::uint8_t>(picked.winners), b.samples * images,
                                         down, across, channels});
             }});
  return picked;
}

kernels::MaxPoolGradient MaxPool::gradient(const Binding& b, SlotId dy, SlotId won,
                                           float* dx) const {
  return {b[dy], b.as<std::uint8_t>(won), dx, b.samples * images, down, across, channels};
}

Forward MaxPool::operator()(Tape& tape, const Operands& in) const {
  const Picked picked = pick(tape, in[0], std::nullopt);
  return {picked.values, [=, *this](Tape& back, SlotId dy) {
            emit_gradient(back, in[0],
                          {.name = "max_pool2d gradient", .reads = {dy, picked.winners}},
                          [=, *this](const Binding& b, float* dx) {
                            b.launch(gradient(b, dy, picked.winners, dx));
                          });
          }};
}

Tensor max_pool2d(const Tensor& x, const PoolOptions& options) {
  constexpr Index kLargestKernel = 16;  // A byte must be able to name each tap.
  const Operand operand("max_pool2d", x);
  const TensorType type = operand.channels_last(4);
  operand.require(
      options.kernel > 0 && options.kernel <= kLargestKernel && options.stride > 0 &&
          options.padding >= 0 && options.padding <= options.kernel / 2,
      "needs a kernel of 1 to 16, a positive stride, and padding of at most half the kernel");
  const auto slide = [&](Index input) {
    const Index room =
        input + 2 * options.padding - options.kernel + (options.ceil_mode ? options.stride - 1 : 0);
    operand.require(room >= 0,
                    "has too small an input for its kernel of " + std::to_string(options.kernel));
    kernels::Slide result{input, room / options.stride + 1, options.kernel, options.stride,
                          options.padding};
    // As in PyTorch, the last window must start inside the input.
    if (result.origin(result.output - 1) >= input) --result.output;
    return result;
  };
  const MaxPool pool{type.shape[0], slide(type.shape[2]), slide(type.shape[3]), type.channels()};
  return Access::apply(
      {x}, {{pool.images, pool.channels, pool.down.output, pool.across.output}, type.layout}, pool);
}

Tensor adaptive_avg_pool2d(const Tensor& x, std::int64_t height, std::int64_t width) {
  const TensorType type = Operand("adaptive_avg_pool2d", x).channels_last(4);
  const kernels::Bins down{type.shape[2], height};
  const kernels::Bins across{type.shape[3], width};
  const Index images = type.shape[0];
  const Index channels = type.channels();
  const TensorType pooled{{images, channels, height, width}, type.layout};
  if (pooled.shape == type.shape) return x;
  return Access::apply({x}, pooled, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.tiled(pooled.elements());
    tape.emit({.name = "avg_pool2d", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
                 b.launch(kernels::AdaptiveMeanPool{b[in[0]], b[y], b.samples * images, down,
                                                    across, channels});
               }});
    return {y, [=](Tape& back, SlotId dy) {
              emit_gradient(back, in[0], {.name = "avg_pool2d gradient", .reads = {dy}},
                            [=](const Binding& b, float* dx) {
                              b.launch(kernels::AdaptiveMeanPoolGradient{
                                  b[dy], dx, b.samples * images, down, across, channels});
                            });
            }};
  });
}

}  // namespace overspill
