#include "passes/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "passes/ordering.hpp"

namespace overspill::passes {
namespace {

scheduler::Role scheduler_role(ir::Role role) {
  if (role == ir::Role::temporary) return scheduler::Role::transient;
  if (role == ir::Role::input || role == ir::Role::labels) return scheduler::Role::input;
  if (role == ir::Role::output_gradient || role == ir::Role::returned)
    return scheduler::Role::returned;
  return role >= ir::Role::loss ? scheduler::Role::output : scheduler::Role::state;
}

bool has_turn(Turn turn, kernels::Range part, kernels::Range whole) {
  return turn == Turn::each ||
         (turn == Turn::first ? part.begin == whole.begin : part.end == whole.end);
}

/// `whole` in parts of `size`, the last perhaps shorter.
std::vector<kernels::Range> cut(kernels::Range whole, Index size) {
  std::vector<kernels::Range> parts;
  for (Index first = whole.begin; first < whole.end; first += size)
    parts.push_back({first, std::min(first + size, whole.end)});
  return parts;
}

class Instantiator {
 public:
  Instantiator(const Program& program, Index samples, Index tile)
      : program_(program),
        graph_(*program.graph),
        all_{0, samples},
        tile_(std::min(tile, program.group)),
        first_value_(graph_.values.size(), kAbsent),
        workspaces_(graph_.nodes.size()) {
    result_.graph.slot_bytes = program.layout.bytes;
    result_.graph.leaves_device_empty = graph_.caller_owns_weights();
    for (const ir::Node& node : graph_.nodes) {
      for (const ValueId id : node.operands()) {
        if (first_value_[id] == kAbsent) add_values(id);
      }
    }
  }

  TiledProgram run(Order kind) && {
    const Heaviness heaviness = kind == Order::by_tile ? Heaviness()
                                : kind == Order::by_layer
                                    ? Heaviness{tile_, true}
                                    : Heaviness{std::min(all_.end, program_.group)};
    const Sequence order = order_nodes(graph_, program_.slabs, heaviness);
    const std::vector<Turn> group_turns = turns_of_groups(graph_);
    for (const kernels::Range group : cut(all_, program_.group)) {
      for (const std::vector<std::size_t>& segment : order.segments) {
        result_.graph.barriers.push_back(result_.graph.tasks.size());
        for (const kernels::Range tile : cut(group, tile_)) {
          for (const std::size_t node : segment) {
            const Turn turn = order.turns[node];
            if (!has_turn(turn, tile, group) || !has_turn(group_turns[node], group, all_)) continue;
            const kernels::Range own = turn == Turn::each                ? tile
                                       : group_turns[node] == Turn::each ? group
                                                                         : all_;
            add_task(
                {node, own.begin, own.end - own.begin,
                 own.begin == 0 ? kernels::Range{0, std::min(all_.end, program_.group)} : group});
          }
        }
      }
    }
    return std::move(result_);
  }

 private:
  void add_values(ValueId id) {
    const ir::Value& value = graph_.values[id];
    const ir::Type& type = value.type;
    const Index sample_bytes = graph_.type(value.part_of == kAbsent ? id : value.part_of).bytes();
    first_value_[id] = result_.graph.values.size();
    for (const kernels::Range group :
         cut(all_, type.scope != ir::Scope::batch ? program_.group : all_.end)) {
      for (const kernels::Range tile : cut(group, type.is_per_sample() ? tile_ : all_.end)) {
        const Index count = type.is_per_sample() ? tile.end - tile.begin : 1;
        const auto bytes = static_cast<std::size_t>(type.bytes() * count);
        std::size_t& end = result_.graph.slot_bytes;
        const std::size_t slot = value.role >= ir::Role::handed
                                     ? std::exchange(end, end + scheduler::aligned(bytes))
                                     : program_.layout.offset_of(value) + sample_bytes * tile.begin;
        result_.graph.values.push_back({bytes, scheduler_role(value.role), slot});
      }
    }
  }

  /// The values of all tiles, in a batch of one group.
  [[nodiscard]] std::vector<scheduler::ValueId> all_tiles_of(const Values& ids) const {
    std::vector<scheduler::ValueId> values;
    for (const ValueId id : ids) {
      const Index tiles = graph_.type(id).is_per_sample() ? kernels::ceil_div(all_.end, tile_) : 1;
      for (Index tile = 0; tile < tiles; ++tile) values.push_back(first_value_[id] + tile);
    }
    return values;
  }

  void add_task(const Instance& instance) {
    const ir::Node& node = graph_.nodes[instance.node];
    result_.instances.push_back(instance);
    if (node.op == "yield") {
      return result_.graph.tasks.push_back(
          {.yield = scheduler::Yield{all_tiles_of(node.inputs), all_tiles_of(node.outputs)}});
    }
    const Index group = instance.first_sample / program_.group;
    const Index earlier = instance.first_sample % program_.group;
    const Index tile = group * kernels::ceil_div(program_.group, tile_) + earlier / tile_;
    const auto by_scope = [&](ValueId id, std::array<Index, 3> choices) {
      return choices.at(static_cast<int>(graph_.type(id).scope));
    };
    const auto value_of = [&](ValueId id) {
      return static_cast<scheduler::ValueId>(first_value_[id] + by_scope(id, {tile, group, 0}));
    };
    scheduler::Task task{.recomputable = true};
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) task.reads.push_back(value_of(id));
    }
    // Once one write becomes an update the rest must too, to keep the operands in the node's order.
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      const bool adds = by_scope(id, {0, earlier, instance.first_sample}) > 0 ||
                        i + node.slab.adding >= node.outputs.size();
      if (!adds && !task.updates.empty())
        throw std::logic_error(node.op + " must list its outputs for each sample first");
      (adds ? task.updates : task.writes).push_back(value_of(id));
    }
    for (const ValueId id : node.updates) task.updates.push_back(value_of(id));
    if (ops::is_host_task(node))
      return result_.graph.tasks.push_back({.yield = scheduler::Yield{task.reads, task.writes}});
    if (ops::is_collective(node)) {
      using Kind = scheduler::Collective::Kind;
      task.recomputable = false;
      task.collective = {node.op == "all_reduce" ? Kind::all_reduce : Kind::all_gather,
                         result_.graph.values[task.reads[0]].bytes,
                         static_cast<std::uint32_t>(instance.in(program_).integer("number"))};
    }
    auto& [samples, bytes] = workspaces_[instance.node];
    if (std::exchange(samples, instance.samples) != instance.samples) {
      const auto workspace = ops::operator_of(node).workspace;
      bytes = workspace != nullptr ? workspace(instance.in(program_), samples) : 0;
    }
    task.workspace_bytes = bytes;
    result_.graph.tasks.push_back(std::move(task));
  }

  const Program& program_;
  const Graph& graph_;
  kernels::Range all_;
  Index tile_;
  std::vector<std::size_t> first_value_;  ///< By value. Those of its other tiles or groups follow.
  std::vector<std::pair<Index, Index>>
      workspaces_;  ///< By node: its latest samples, and their bytes.
  TiledProgram result_;
};

}  // namespace

Program in_slabs(Program program, Index slabs) {
  if (slabs == program.slabs) return program;
  program.graph = program.uncut;
  program.slabs = 1;
  if (slabs == 1) return program;
  Slabs cut = cut_into_slabs(*program.uncut, slabs);
  program.graph = std::make_shared<Graph>(std::move(cut.graph));
  program.slabs = cut.count;
  return program;
}

TiledProgram cut_into_tiles(const Program& program, Index samples, Index tile, Order order) {
  return Instantiator(program, samples, tile).run(order);
}

Index largest_tile(const Program& program) {
  Index most = 1;  // Words of a sample, since integers are copied as pairs of those.
  for (const ir::Node& node : program.graph->nodes) {
    for (const ValueId id : node.operands()) {
      const ir::Type& type = program.graph->type(id);
      if (type.is_per_sample()) most = std::max(most, type.words());
    }
  }
  return ir::kMostElements / most;
}

std::string print(const Program& program, const TiledProgram& tiled) {
  const std::vector<scheduler::TaskId>& barriers = tiled.graph.barriers;
  std::string text;
  for (std::size_t id = 0; id < tiled.instances.size(); ++id) {
    const Instance& task = tiled.instances[id];
    const ir::Node& node = task.in(program).node;
    if (id > 0 && std::binary_search(barriers.begin(), barriers.end(), id)) text += "barrier\n";
    const std::string slab =
        node.slab.count > 1 ? fmt::format(", slab {} of {}", node.slab.number + 1, node.slab.count)
                            : "";
    text += fmt::format("{} on samples {} to {}{}  # {}\n", node.op, task.first_sample,
                        task.first_sample + task.samples - 1, slab, node.layer);
  }
  return text;
}

}  // namespace overspill::passes
