// It comes last, so gradients are cut by rules of their own, and the other passes never see slabs.
#include <algorithm>
#include <utility>

#include "passes/slab_axes.hpp"
#include "passes/slab_store.hpp"

namespace overspill::passes {
namespace {

using ops::Range;
using ops::Reach;

Graph in_stages(Graph graph) {
  Builder b(graph);
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    const auto rule = ops::operator_of(node).stages;
    b.act_for(node);
    b.is_forward = node.is_forward;
    if (rule == nullptr || !rule({graph, node}, b)) graph.nodes.push_back(std::move(node));
  }
  return graph;
}

/// A node's region, and the rows of each slab. Without slabs it stays whole.
struct Work {
  ops::Region region;
  std::vector<Range> slabs;
};

class Cutter {
 public:
  Cutter(const Graph& uncut, const SlabAxes& axes)
      : uncut_(uncut), axes_(axes), graph_(uncut), store_(graph_) {
    graph_.nodes.clear();
  }

  Graph run() && {
    for (const auto& [id, use] : axes_.values) {
      const ir::Role role = uncut_.values[id].role;
      if (role == ir::Role::input || role == ir::Role::labels || role == ir::Role::output_gradient)
        store_.receive(id, use.first, use.second);
    }
    for (std::size_t id = 0; id < uncut_.nodes.size(); ++id) {
      const Work work = work_of(id);
      work.slabs.size() > 1 ? cut(uncut_.nodes[id], work) : keep_whole(uncut_.nodes[id]);
    }
    return std::move(graph_);
  }

 private:
  [[nodiscard]] Work work_of(std::size_t id) const {
    const NodeView n(uncut_, uncut_.nodes[id]);
    for (std::size_t place = 0; place < n.node.inputs.size(); ++place) {
      if (masks_.contains(n.in(place))) return following_mask(n, place);
    }
    const std::optional<Cutting>& cutting = axes_.nodes[id];
    if (!cutting) return {};
    Work work{cutting->region};
    const auto is_mask = [](const Reach& reach) { return reach.kind == Reach::Kind::mask; };
    if (std::any_of(work.region.operands.begin(),
                    work.region.operands.begin() + std::ssize(n.node.inputs), is_mask))
      return {};  // Its mask is whole.
    const Index unit = work.region.rows / cutting->grain;
    for (Index slab = 0; slab < cutting->count; ++slab) {
      const Range share = share_of(cutting->grain, slab, cutting->count);
      work.slabs.push_back({unit * share.begin, unit * share.end});
    }
    return work;
  }

  /// A mask's pieces have ranges of the rows that it was made for.
  [[nodiscard]] Work following_mask(const NodeView& n, std::size_t place) const {
    const SlabStore::Pieces& mask = *store_.pieces_of(n.in(place));
    Work work{ops::operator_of(n.node).region(n, ops::Wish{place, {mask.blocks}}).value()};
    for (const SlabStore::Piece& piece : mask.list) work.slabs.push_back(piece.range);
    return work;
  }

  /// Of each block.
  [[nodiscard]] Range elements_of(ValueId id, const Reach& reach, Range rows) const {
    const Index row = uncut_.type(id).elements() / reach.cut.blocks / reach.cut.rows;
    const Range own = reach.of ? reach.of(rows) : rows;
    return {row * own.begin, row * own.end};
  }

  ValueId read(ValueId id, const Reach& reach, Range rows, Index slab) {
    if (id == kAbsent) return id;
    if (reach.kind == Reach::Kind::whole) return store_.read_whole(id);
    if (reach.kind == Reach::Kind::mask) return store_.pieces_of(id)->list[slab].value;
    const Range range = elements_of(id, reach, rows);
    return range.size() > 0 ? store_.read(id, reach.cut.blocks, range) : kAbsent;
  }

  /// `masked` is the node's first output.
  ValueId write(ValueId id, const Reach& reach, Range rows, ValueId masked) {
    const Index blocks = reach.cut.blocks;
    if (reach.kind == Reach::Kind::rows)
      return store_.write(id, blocks, elements_of(id, reach, rows));
    const Index columns = uncut_.type(id).shape.back();
    const Range range = elements_of(masked, reach, rows);
    const Range own{range.begin / columns, range.end / columns};
    masks_.insert(id);
    return store_.write(id, blocks, own,
                        uncut_.type(id).reshaped(
                            {kernels::ceil_div(blocks * own.size(), kernels::kMaskRows), columns}));
  }

  void cut(const ir::Node& node, const Work& work) {
    const std::size_t inputs = node.inputs.size();
    Values totals = node.outputs;  // Slabs are summed in 32 bits.
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (work.region.operands[inputs + i].kind == Reach::Kind::whole &&
          graph_.type(totals[i]).is_narrow())
        totals[i] = graph_.add({graph_.type(totals[i]).stored_as(ir::Storage::f32)}, node.layer);
    }
    std::vector<ir::Node> slabs(work.slabs.size(), node);
    for (Index number = 0; number < std::ssize(slabs); ++number) {
      ir::Node& slab = slabs[number];
      const Range rows = work.slabs[number];
      store_.work_for(node, number);
      for (std::size_t i = 0; i < inputs; ++i)
        slab.inputs[i] = read(node.inputs[i], work.region.operands[i], rows, number);
      for (std::size_t i = 0; i < totals.size(); ++i) {
        const Reach& reach = work.region.operands[inputs + i];
        const bool is_total = reach.kind == Reach::Kind::whole;
        slab.outputs[i] = is_total ? totals[i] : write(totals[i], reach, rows, node.outputs[0]);
        slab.slab.adding += is_total && number > 0 ? 1 : 0;
      }
      work.region.narrow(slab, rows);
    }
    add_run(std::move(slabs));
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (totals[i] != node.outputs[i])
        graph_.nodes.push_back(
            {"cast", {}, {totals[i]}, {node.outputs[i]}, {}, node.layer, node.is_forward});
    }
  }

  void keep_whole(const ir::Node& node) {
    ir::Node whole = node;
    store_.work_for(node, 0);
    if (node.op == "yield") {
      for (Values* list : {&whole.inputs, &whole.outputs}) {
        for (const ValueId id : std::exchange(*list, {}))
          std::ranges::copy(store_.in_slot(id), std::back_inserter(*list));
      }
    } else {
      for (ValueId& id : whole.inputs) id = id == kAbsent ? id : store_.read_whole(id);
    }
    for (const ValueId id : node.updates) store_.forget_copies(id);
    add_run({std::move(whole)});
  }

  /// Each slab comes after its copies.
  void add_run(std::vector<ir::Node> slabs) {
    const std::size_t first = graph_.nodes.size();
    const Index count = std::ssize(slabs);
    const auto add = [&](ir::Node& node, Index number) {
      node.slab = {std::min(number, count - 1), count, graph_.nodes.size() > first,
                   node.slab.adding};
      graph_.nodes.push_back(std::move(node));
    };
    std::vector<ir::Node> copies = store_.take_copies();
    auto copy = copies.begin();
    for (Index number = 0; number <= count; ++number) {
      for (; copy != copies.end() && copy->slab.number == number; ++copy) add(*copy, number);
      if (number < count) add(slabs[number], number);
    }
  }

  const Graph& uncut_;
  const SlabAxes& axes_;
  Graph graph_;
  SlabStore store_;
  std::set<ValueId> masks_;  ///< Those that are in pieces.
};

}  // namespace

Slabs cut_into_slabs(const Graph& graph, Index count) {
  const Graph staged = in_stages(graph);
  const SlabAxes axes = choose_slab_axes(staged, count);
  if (axes.count == 1) return {graph, 1};
  Graph cut = Cutter(staged, axes).run();
  ir::check_structure(cut);
  return {std::move(cut), axes.count};
}

}  // namespace overspill::passes
