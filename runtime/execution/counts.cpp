#include "execution/counts.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "kernels/trees.hpp"

namespace overspill::execution {
namespace {

using kernels::kFloatBytes;

template <class Kernel>
Index launches_of(const Kernel& kernel) {
  if constexpr (kernels::ColumnKernel<Kernel>) {
    return kernels::TreeBlocks::of(kernel.tree, kernels::is_narrow(kernel), true).bands > 1 ? 2 : 1;
  } else {
    return 1;
  }
}
/// With 16 bits, a kernel of ours adds the weights' gradient to its floats.
Index launches_of(const kernels::Convolve& call) {
  return call.pass == kernels::ConvPass::weight_gradient && call.first.is_narrow() ? 2 : 1;
}
Index launches_of(const kernels::AttentionGradient& /*unused*/) { return 2; }
Index launches_of(const kernels::ReverseNeighbours& /*unused*/) { return 5; }
Index launches_of(const kernels::Sort& call) { return call.card_passes(); }

/// Most kernels are a whole task, and are charged its operands. So would each of several in a task
/// be, which is too much. Those that often share a task, or use a part of a tensor, are sized here.
struct BytesOf {
  Index task_bytes;

  static Index floats(Index count) { return count * kFloatBytes; }
  static Index bytes(kernels::Reals x, Index count) {
    return count * kernels::bytes_of(x.format());
  }
  static Index result(kernels::Reals y, Index count, bool accumulate) {
    return bytes(y, accumulate ? 2 * count : count);
  }
  /// Either way, a cell has two sets of gates, what it saves, and four states or outputs.
  static Index cell(const kernels::CellShape& s) {
    return floats(s.sequences * (2 * s.gates() + (kernels::CellShape::kSaved + 4) * s.width));
  }

  template <class Kernel>
  Index operator()(const Kernel& /*unused*/) const {
    return task_bytes;
  }
  Index operator()(const kernels::MatMul& k) const {
    return k.batch * (bytes(k.a, (k.m + k.n) * k.k) + result(k.c, k.m * k.n, k.accumulate));
  }
  Index operator()(const kernels::AddBias& k) const {
    return (bytes(k.y, 2 * k.rows) + floats(kernels::ceil_div(k.rows, k.group))) * k.columns;
  }
  Index operator()(const kernels::Rectify& k) const {
    const Index mask_rows = k.mask != nullptr ? kernels::ceil_div(k.rows, kernels::kMaskRows) : 0;
    return (bytes(k.x, k.rows) + bytes(k.y, k.rows) + floats(k.bias != nullptr ? 1 : 0) +
            mask_rows) *
           k.columns;
  }
  Index operator()(const kernels::Fill& k) const { return bytes(k.y, k.count); }
  Index operator()(const kernels::CopyColumns& k) const {
    return (bytes(k.from, k.rows) + bytes(k.to, k.rows)) * k.columns;
  }
  Index operator()(const kernels::Rearrange& k) const {
    Index read = 1;
    Index written = 1;
    for (const kernels::Stride& axis : k.walk.axes()) {
      read *= axis.first != 0 ? axis.size : 1;
      written *= axis.size;
    }
    return bytes(k.from, read) + bytes(k.to, written);
  }
  Index operator()(const kernels::SumRows& k) const {
    return (bytes(k.x, k.rows) + result(k.y, kernels::ceil_div(k.rows, k.group), k.accumulate)) *
           k.columns;
  }
  Index operator()(const kernels::RowTotals& k) const {
    return bytes(k.x, k.rows * k.columns) + bytes(k.y, k.rows);
  }
  Index operator()(const kernels::SumColumns& k) const {
    return (bytes(k.x, k.tree.rows) + result(k.y, 1, k.accumulate)) * k.tree.columns;
  }
  Index operator()(const kernels::MaxRows<kernels::DenseRows>& k) const {
    return k.groups * k.columns * (bytes(k.x.x, k.group) + bytes(k.y, 1) + 1);
  }
  /// Of a norm, with its coefficients.
  static Index matrices(Index rows, Index columns, std::initializer_list<kernels::Reals> all,
                        const std::uint8_t* mask = nullptr) {
    Index total = mask != nullptr ? kernels::ceil_div(rows, kernels::kMaskRows) : 0;
    for (const kernels::Reals one : all) total += one ? bytes(one, rows) : 0;
    return (total + floats(kernels::kCoefficientRows)) * columns;
  }
  Index operator()(const kernels::Moments<kernels::DenseRows>& k) const {
    return matrices(k.tree.rows, k.tree.columns, {k.x.x});
  }
  Index operator()(const kernels::Normalize& k) const {
    return matrices(k.rows, k.channels, {k.x, k.y, k.residual}, k.mask);
  }
  Index operator()(const kernels::NormGradientSums& k) const {
    return matrices(k.tree.rows, k.tree.columns, {k.x, k.dy, k.gated, k.more_dy}, k.mask);
  }
  Index operator()(const kernels::NormGradient& k) const {
    return matrices(k.rows, k.channels, {k.x, k.dy, k.dx});
  }
  Index operator()(const kernels::RepeatRows& k) const {
    return (bytes(k.x, k.rows / k.repeats) + bytes(k.y, k.rows)) * k.columns;
  }
  Index operator()(const kernels::GroupCoefficients& k) const {
    return floats(k.images * k.channels * (kernels::kMomentRows + kernels::kCoefficientRows));
  }
  Index operator()(const kernels::ReverseNeighbours& k) const {
    return floats(k.clouds * (2 * k.cloud_edges + k.points + 1));
  }
  Index operator()(const kernels::GatherWinningEdges& k) const {
    const kernels::EdgeShape& s = k.shape;
    return s.clouds * s.points *
           (bytes(k.dy, s.channels) + floats(2 * s.channels + s.k + 1) + s.channels);
  }
  Index operator()(const kernels::RecurrentCell& k) const { return cell(k.shape); }
  Index operator()(const kernels::RecurrentCellGradient& k) const { return cell(k.shape); }
  /// Its first launch writes the queries' gradient and its second the others, from the same inputs.
  Index operator()(const kernels::AttentionGradient& k) const {
    const auto size = [&](const kernels::HeadLayout& x) {
      return bytes(k.dy, k.forward.samples * x.sample_elements());
    };
    const kernels::Attention& f = k.forward;
    return task_bytes + size(f.query_layout) + size(f.key_layout) + size(f.value_layout) +
           size(f.y_layout);
  }
};

class CallCounter final : public kernels::Launcher {
 public:
  explicit CallCounter(Index task_bytes) : bytes_of_{task_bytes} {}

  void launch(const kernels::Call& call) override {
    const Index launches = std::visit([](const auto& kernel) { return launches_of(kernel); }, call);
    calls.push_back({static_cast<std::size_t>(launches),
                     static_cast<std::size_t>(std::visit(bytes_of_, call))});
  }

  std::vector<KernelCounts> calls;

 private:
  BytesOf bytes_of_;
};

}  // namespace

std::vector<KernelCounts> count_calls(const CompiledStep& step, std::size_t task) {
  const scheduler::TaskGraph& graph = step.tiled.graph;
  const scheduler::Task& own = graph.tasks[task];
  if (own.yield) return {};
  std::vector<scheduler::ValueId> operands = own.operands();
  // Nothing is read through these. Operators only pass them on, and test them for null.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* nowhere = reinterpret_cast<std::byte*>(scheduler::kAlignment);
  const std::vector addresses(operands.size(), nowhere);

  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  std::size_t bytes = 0;
  for (const auto value : operands) bytes += graph.values[value].bytes;
  for (const auto value : own.updates) bytes += graph.values[value].bytes;
  CallCounter counter(static_cast<Index>(bytes));
  step.launch(task, counter, {}, addresses, {nowhere, static_cast<Index>(own.workspace_bytes)});
  return std::move(counter.calls);
}

KernelCounts count_step(const CompiledStep& step) {
  // A node's tiles differ only in their size, and in whether they add to an earlier one's results.
  std::map<std::tuple<std::size_t, Index, bool, bool>, KernelCounts> known;
  KernelCounts total;
  for (const scheduler::Instruction& instruction : step.plan.instructions) {
    if (instruction.queue != scheduler::Queue::compute) continue;
    const passes::Instance& run = step.tiled.instances[instruction.subject];
    const auto [entry, is_new] = known.try_emplace(
        {run.node, run.samples, run.first_sample > 0, run.first_sample > run.group.begin});
    if (is_new) {
      for (const KernelCounts& call : count_calls(step, instruction.subject)) entry->second += call;
    }
    total += entry->second;
  }
  return total;
}

}  // namespace overspill::execution
