#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include "devices/pages.hpp"
#include "kernels/conv_reference.hpp"
#include "kernels/cpu.hpp"
#include "kernels/cpu/libraries.hpp"

using namespace overspill;
using namespace overspill::kernels;
using namespace overspill::test;

TEST_CASE("usual convolutions get oneDNN's fast code, never its reference code or our fallback") {
  cpu::Convolutions convolutions;
  for (const ConvShape& shape :
       {square_conv(1, 224, 224, 3, 64, 7, 2, 3), square_conv(2, 56, 56, 64, 64, 3, 1, 1),
        square_conv(1, 56, 56, 256, 512, 1, 2, 0), square_conv(3, 14, 14, 512, 512, 3, 2, 1),
        square_conv(1, 224, 224, 3, 64, 3, 1, 1), square_conv(8, 28, 28, 1, 16, 3, 1, 1),
        square_conv(1, 4, 4, 64, 128, 3, 1, 1), square_conv(2, 56, 56, 128, 128, 3, 1, 1, 32),
        square_conv(2, 14, 14, 1024, 1024, 3, 2, 1, 32),
        square_conv(2, 28, 28, 240, 60, 1, 1, 0, 3),
        with_depth(square_conv(1, 32, 32, 16, 16, 3, 1, 1), 32, 3, 1, 1)}) {
    const devices::Pages workspace(shape.workspace_bytes());
    const std::size_t largest =
        std::max(shape.images * std::max(shape.input_image(), shape.output_image()),
                 shape.outputs * shape.filter());
    const Floats operand(largest);
    Floats result(largest);
    for (const ConvPass pass :
         {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
      if (pass == ConvPass::input_gradient && shape.inputs <= 3) continue;  // An image has none.
      INFO(shape.down.input, " pixels, ", shape.inputs, " channels, pass ", static_cast<int>(pass));
      CHECK(convolutions.try_run({pass,
                                  shape,
                                  operand.data(),
                                  operand.data(),
                                  result.data(),
                                  false,
                                  {workspace.data(), shape.workspace_bytes()}}));
    }
  }
}

TEST_CASE("convolutions are right however many threads share them") {
  const tbb::global_control many(tbb::global_control::max_allowed_parallelism, 7);
  std::mt19937 engine(1);
  const auto from = [&](int low, int high) {
    return low + static_cast<int>(engine() % (high - low + 1));
  };
  for (int trial = 0; trial < 110; ++trial) {
    const int size = from(1, 5);
    const int groups = trial < 60 || trial >= 90 ? 1 : from(2, 5);
    ConvShape shape =
        square_conv(from(1, 4), from(size, 40), from(size, 12), groups * from(1, 3) * from(1, 8),
                    groups * from(1, 3) * from(1, 8), size, from(1, 3), from(0, size - 1), groups);
    if (trial >= 80) {
      const int depth = from(1, 3);
      shape = with_depth(shape, from(depth, 9), depth, from(1, 2), from(0, depth - 1));
    }
    CAPTURE(trial);
    const ConvReference reference(shape);
    const devices::Pages workspace(shape.workspace_bytes());
    tbb::task_arena(from(1, 7)).execute([&] {
      const auto launcher = make_cpu_launcher();
      const auto check = [&](ConvPass pass, const Floats& a, const Floats& b,
                             const std::vector<double>& expected) {
        Floats result(expected.size(), NAN);
        launcher->launch(Convolve{pass,
                                  shape,
                                  a.data(),
                                  b.data(),
                                  result.data(),
                                  false,
                                  {workspace.data(), shape.workspace_bytes()}});
        CHECK(relative_error(result, expected) < 1e-5);
      };
      check(ConvPass::forward, reference.x, reference.w, reference.y);
      check(ConvPass::input_gradient, reference.dy, reference.w, reference.dx);
      check(ConvPass::weight_gradient, reference.x, reference.dy, reference.dw);
    });
  }
}

TEST_CASE("Winograd's convolution is the plain one, at odd sizes and in several rounds") {
  for (const ConvShape& shape :
       {square_conv(2, 13, 15, 64, 67, 3, 1, 1), square_conv(1, 43, 40, 75, 64, 3, 1, 0),
        square_conv(3, 9, 10, 64, 64, 3, 1, 2),
        with_depth(square_conv(2, 7, 8, 64, 65, 3, 1, 1), 4, 3, 1, 1),
        with_depth(square_conv(1, 12, 11, 66, 64, 3, 1, 1), 5, 2, 1, 0)}) {
    const ConvReference reference(shape);
    const Index bytes = shape.deep.size * (Index{2} << 20U);
    const devices::Pages workspace(bytes);
    const auto check = [&](ConvPass pass, const Floats& a, const Floats& b,
                           const std::vector<double>& expected) {
      Floats result(expected.size(), NAN);
      Convolve call{
          pass, shape, a.data(), b.data(), result.data(), false, {workspace.data(), bytes}};
      if (pass == ConvPass::input_gradient && shape.down.padding == 2) {
        CHECK_FALSE(cpu::try_winograd(call));  // It has too few patches.
        return;
      }
      REQUIRE(cpu::try_winograd(call));
      CHECK(relative_error(result, expected) < 2e-6);
      if (pass != ConvPass::weight_gradient) return;
      call.accumulate = true;
      cpu::try_winograd(call);
      for (float& value : result) value /= 2;
      CHECK(relative_error(result, expected) < 2e-6);
    };
    check(ConvPass::forward, reference.x, reference.w, reference.y);
    check(ConvPass::input_gradient, reference.dy, reference.w, reference.dx);
    check(ConvPass::weight_gradient, reference.x, reference.dy, reference.dw);
  }
}
