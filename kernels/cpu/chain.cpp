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
  with_constant<UnaryOp::log1p>(step.function.op, [&](auto op) {
    const Function f{op, step.function.a, step.function.b};
    if (step.kind == Chain::Kind::function)
      return team.each([=](Index i) { y[i] = f.value(a[i]); });
    team.each([=](Index i) { y[i] = b[i] * f.slope(a[i]); });
  });
}

void convert(Reals from, MutableReals to, Index count) {
  run_vectorised([&] {
    using L = Mixed<CacheLine>;
    Index i = 0;
    for (; i + L::kWidth <= count; i += L::kWidth) L::store(to + i, L::load(from + i));
    for (; i < count; ++i) AnyNumber::store(to + i, AnyNumber::load(from + i));
  });
}

/// Where the block's elements of an input lie side by side as floats. `room` is used if they do
/// not.
const float* read(const Chain& chain, const Chain::Input& input, const Block& block, float* room) {
  const bool is_adjacent = input.is_dense || input.strides[0] == 1;
  const Index run = input.is_dense ? chain.elements : chain.axes[0].size;
  for (Index done = 0, left = run - block.begin % run; done < block.team.columns; left = run) {
    const Reals from = chain.address(input, block.sample, block.begin + done);
    const Index count = lesser(left, block.team.columns - done);
    if (is_adjacent && count == block.team.columns && !from.is_narrow()) return from.floats();
    if (is_adjacent) {
      convert(from, room + done, count);
    } else {
      std::fill_n(room + done, count, AnyNumber::load(from));
    }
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
    const MutableReals stored = step.y + block.sample * chain.elements + block.begin;
    float* y = stored && !stored.is_narrow() ? stored.floats() : room[step.result].data();
    run_step(step, block, slots[step.first], slots[step.second], y);
    if (stored.is_narrow()) convert(y, stored, block.team.columns);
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
