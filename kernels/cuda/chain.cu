#include "lanes.cuh"
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

constexpr int kChainThreads = 128;

template <class Use>
__device__ __forceinline__ float by_lane(float a, float b, const Use& use) {
  return use(a, b);
}

template <class Half, class Use>
__device__ __forceinline__ wide::Pair<Half> by_lane(wide::Pair<Half> a, wide::Pair<Half> b,
                                                    const Use& use) {
  return {by_lane(a.low, b.low, use), by_lane(a.high, b.high, use)};
}

template <class L>
__device__ __forceinline__ typename L::Float evaluate(const Chain::Step& step, typename L::Float a,
                                                      typename L::Float b, Index sample,
                                                      Index element) {
  const Function f = step.function;
  const BinaryOp op = step.binary;
  switch (step.kind) {
    case Chain::Kind::function:
      return by_lane(a, b, [=](float x, float /*unused*/) { return f.value(x); });
    case Chain::Kind::gradient:
      return by_lane(a, b, [=](float x, float dy) { return dy * f.slope(x); });
    case Chain::Kind::binary:
      return by_lane(a, b, [=](float x, float y) { return combined(op, x, y); });
    case Chain::Kind::dropout:
      break;
  }
  return step.mask.of(sample)(a, L::lane_numbers() + static_cast<std::uint32_t>(element));
}

/// Only constant indices can reach registers, so a thread keeps its slots in shared memory.
template <class L>
__global__ void run_chain(Chain chain) {
  alignas(16) __shared__ float slots[Chain::kSlots][kChainThreads * L::kWidth];
  const Index own = threadIdx.x * L::kWidth;
  for (Index i = first_item() * L::kWidth; i < chain.samples * chain.elements;
       i += item_stride() * L::kWidth) {
    const Index sample = quotient(i, chain.elements);
    const Index element = i - sample * chain.elements;
    // All loads are under way before the first is waited for.
    typename L::Float loaded[Chain::kSlots];
#pragma unroll
    for (int slot = 0; slot < Chain::kSlots; ++slot) {
      if (slot >= chain.input_count) continue;
      const Chain::Input& input = chain.inputs[slot];
      loaded[slot] = load_by<L>(chain.address(input, sample, element),
                                input.is_dense || input.strides[0] != 0 ? 1 : 0);
    }
#pragma unroll
    for (int slot = 0; slot < Chain::kSlots; ++slot) {
      if (slot < chain.input_count) L::store_shared(&slots[slot][own], loaded[slot]);
    }
    for (int number = 0; number < chain.step_count; ++number) {
      const Chain::Step step = chain.steps[number];
      const auto result = evaluate<L>(step, L::load(&slots[step.first][own]),
                                      L::load(&slots[step.second][own]), sample, element);
      L::store_shared(&slots[step.result][own], result);
      if (step.y) L::store(step.y + i, result);
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run(const Chain& call, cudaStream_t stream) {
  const Index count = call.samples * call.elements;
  with_lanes(call, call.axes[0].size, true, [&]<class L>(L /*unused*/) {
    launch(run_chain<L>, ceil_div(count / L::kWidth, kChainThreads), kChainThreads, stream, call);
  });
}

}  // namespace overspill::kernels::cuda
