// Each step runs over a block of elements that stays in the first cache.
#include <algorithm>
#include <array>
#include <utility>

#include "libraries.hpp"
#include "row_team.hpp"

namespace overspill::kernels::cpu {
namespace {

constexpr Index kBlock = 512;

/// Calls `use` with the choice as a constant, so that no loop holds a branch.
template <auto kLast, class Use>
void with_constant(decltype(kLast) choice, const Use& use) {
  using Choice = decltype(kLast);
  [&]<int... kValues>(std::integer_sequence<int, kValues...>) {
    const auto offer = [&](auto known) {
      if (choice == known()) run_vectorised([&] { use(known); });
    };
    (offer(std::integral_constant<Choice, static_cast<Choice>(kValues)>()), ...);
  }
  (std::make_integer_sequence<int, static_cast<int>(kLast) + 1>());
}

/// Of one sample.
struct Block {
  Index sample;
  Index begin;
  RowTeam team;
};

void run_step(const Chain::Step& step, const Block& block, const float* a, const float* b,
              float* y) {
  const RowTeam team = block.team;
  if (step.kind == Chain::Kind::dropout) {
    const SampleDropout dropout = step.mask.of(block.sample);
    const auto first = static_cast<std::uint32_t>(block.begin);
    return run_vectorised([&] {
      team.each([=](Index i) { y[i] = dropout(a[i], first + static_cast<std::uint32_t>(i)); });
    });
  }
  if (step.kind == Chain::Kind::binary) {
    return with_constant<BinaryOp::keep>(step.binary, [&](auto op) {
      team.each([=](Index i) { y[i] = combined(op, a[i], b[i]); });
    });
  }
  with_constant<UnaryOp::floor>(step.function.op, [&](auto op) {
    const Function f{op, step.function.a, step.function.b};
    if (step.kind == Chain::Kind::function)
      return team.each([=](Index i) { y[i] = f.value(a[i]); });
    team.each([=](Index i) { y[i] = b[i] * f.slope(a[i]); });
  });
}

/// Where the block's elements of an input lie side by side. `room` is used if they do not.
const float* read(const Chain& chain, const Chain::Input& input, const Block& block, float* room) {
  if (input.is_dense) return chain.address(input, block.sample, block.begin);
  const Index run = chain.axes[0].size;
  for (Index done = 0, left = run - block.begin % run; done < block.team.columns; left = run) {
    const float* from = chain.address(input, block.sample, block.begin + done);
    const Index count = lesser(left, block.team.columns - done);
    if (input.strides[0] == 1 && count == block.team.columns) return from;
    input.strides[0] == 0 ? std::fill_n(room + done, count, *from)
                          : std::copy_n(from, count, room + done);
    done += count;
  }
  return room;
}

void run_block(const Chain& chain, const Block& block) {
  alignas(64) std::array<std::array<float, kBlock>, Chain::kSlots> room;
  std::array<const float*, Chain::kSlots> slots{};
  for (int i = 0; i < chain.input_count; ++i)
    slots[i] = read(chain, chain.inputs[i], block, room[i].data());
  for (int i = 0; i < chain.step_count; ++i) {
    const Chain::Step& step = chain.steps[i];
    float* y = step.y != nullptr ? step.y + block.sample * chain.elements + block.begin
                                 : room[step.result].data();
    run_step(step, block, slots[step.first], slots[step.second], y);
    slots[step.result] = y;
  }
}

}  // namespace

void run(const Chain& call) {
  constexpr Index kBlocksPerUnit = 16;
  const Index blocks = ceil_div(call.elements, kBlock);
  const tbb::blocked_range<Index> all(0, call.samples * blocks, kBlocksPerUnit);
  tbb::parallel_for(all, [&](const tbb::blocked_range<Index>& some) {
    for (Index i = some.begin(); i < some.end(); ++i) {
      const Index begin = i % blocks * kBlock;
      run_block(call, {i / blocks, begin, {lesser(kBlock, call.elements - begin)}});
    }
  });
}

}  // namespace overspill::kernels::cpu
