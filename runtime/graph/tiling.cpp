#include "graph/tiling.hpp"

#include <algorithm>
#include <limits>
#include <set>
#include <stdexcept>

namespace overspill::graph {
namespace {

/// The nodes [begin, end), which no barrier interrupts.
struct Segment {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// Which of a segment's tiles, or of the batch's groups, a node runs with.
enum class Turn : std::uint8_t { each, first, last };

struct Sequence {
  std::vector<Segment> segments;
  std::vector<Turn> turns;  ///< By node.
};

/// A node is heavy, and runs by layer, if its weights outweigh the activations of `samples`.
Sequence order_nodes(const Program& program, Index samples, bool allow_heavy) {
  Sequence order{.segments = {{}}};
  std::set<SlotId> unfinished;  // Shared slots that are whole only after the segment's last tile.
  bool after_heavy = false;
  for (std::size_t id = 0; id < program.nodes.size(); ++id) {
    const Node& node = program.nodes[id];
    Index shared_bytes = 0;
    Index batch_bytes = 0;
    for (const auto* slots : {&node.reads, &node.writes}) {
      for (const SlotId operand : *slots) {
        const Slot& slot = program.slots[operand];
        (slot.tiled ? batch_bytes : shared_bytes) += slot.bytes() * (slot.tiled ? samples : 1);
      }
    }
    const bool blocked = std::any_of(node.reads.begin(), node.reads.end(),
                                     [&](SlotId slot) { return unfinished.contains(slot); });
    Turn turn = blocked || !node.updates.empty() ? Turn::last : Turn::first;
    if (batch_bytes > 0) {
      turn = Turn::each;
      const bool heavy = allow_heavy && shared_bytes > batch_bytes;
      if (blocked || heavy || after_heavy) {
        order.segments.push_back({id, id});
        unfinished.clear();
      }
      after_heavy = heavy;
    }
    for (const SlotId slot : node.writes) {
      if (turn != Turn::first && !program.slots[slot].tiled) unfinished.insert(slot);
    }
    unfinished.insert(node.updates.begin(), node.updates.end());
    order.turns.push_back(turn);
    order.segments.back().end = id + 1;
  }
  return order;
}

/// Which groups a node runs with.
std::vector<Turn> turns_of_groups(const Program& program) {
  std::vector<Turn> turns;
  std::set<SlotId> unfinished;  // Shared slots that are whole only after the last group.
  for (const Node& node : program.nodes) {
    bool own = false;
    bool blocked = false;
    for (const auto* slots : {&node.reads, &node.writes}) {
      for (const SlotId slot : *slots) {
        own = own || program.slots[slot].tiled || program.slots[slot].by_group;
        blocked = blocked || unfinished.contains(slot);
      }
    }
    // Running statistics follow the first group, as under PyTorch's DataParallel.
    turns.push_back(blocked ? Turn::last : own && node.updates.empty() ? Turn::each : Turn::first);
    for (const SlotId slot : node.writes) {
      const Slot& written = program.slots[slot];
      if (turns.back() != Turn::first && !written.tiled && !written.by_group)
        unfinished.insert(slot);
    }
  }
  return turns;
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
      : program_(program), all_{0, samples}, tile_(std::min(tile, program.group)) {
    result_.graph.slot_bytes = program.slot_bytes;
    std::vector<bool> used(program.slots.size());
    for (const Node& node : program.nodes) {
      for (const auto* slots : {&node.reads, &node.writes, &node.updates}) {
        for (const SlotId slot : *slots) used[slot] = true;
      }
    }
    for (SlotId slot = 0; slot < used.size(); ++slot) {
      first_value_.push_back(result_.graph.values.size());
      if (used[slot]) add_values(program.slots[slot]);
    }
  }

  TiledProgram run(Order kind) && {
    const Sequence order =
        order_nodes(program_, kind == Order::by_layer ? tile_ : std::min(all_.end, program_.group),
                    kind != Order::by_tile);
    const std::vector<Turn> group_turns = turns_of_groups(program_);
    for (const kernels::Range group : cut(all_, program_.group)) {
      for (const Segment& segment : order.segments) {
        result_.graph.barriers.push_back(result_.graph.tasks.size());
        for (const kernels::Range tile : cut(group, tile_)) {
          for (std::size_t node = segment.begin; node < segment.end; ++node) {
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
  void add_values(const Slot& slot) {
    for (const kernels::Range group :
         cut(all_, slot.tiled || slot.by_group ? program_.group : all_.end)) {
      for (const kernels::Range tile : cut(group, slot.tiled ? tile_ : all_.end)) {
        const Index count = slot.tiled ? tile.end - tile.begin : 1;
        result_.graph.values.push_back({static_cast<std::size_t>(slot.bytes() * count), slot.role,
                                        slot.host_offset + slot.bytes() * tile.begin});
      }
    }
  }

  void add_task(const Instance& instance) {
    const Node& node = program_.nodes[instance.node];
    const Index group = instance.first_sample / program_.group;
    const Index earlier = instance.first_sample % program_.group;
    const Index tile = group * kernels::ceil_div(program_.group, tile_) + earlier / tile_;
    const auto value_of = [&](SlotId id) {
      const Slot& slot = program_.slots[id];
      return static_cast<scheduler::ValueId>(first_value_[id] + (slot.tiled      ? tile
                                                                 : slot.by_group ? group
                                                                                 : 0));
    };
    scheduler::Task task{.recomputable = true};
    for (const SlotId slot : node.reads) task.reads.push_back(value_of(slot));
    // Once one write becomes an update the rest must too, to keep the operands in the node's order.
    for (const SlotId id : node.writes) {
      const Slot& slot = program_.slots[id];
      const bool adds = !slot.tiled && (slot.by_group ? earlier : instance.first_sample) > 0;
      if (!adds && !task.updates.empty()) {
        throw std::logic_error(node.name + " must list its tiled results before its shared ones");
      }
      (adds ? task.updates : task.writes).push_back(value_of(id));
    }
    for (const SlotId slot : node.updates) task.updates.push_back(value_of(slot));
    if (node.workspace) task.workspace_bytes = node.workspace(instance.samples);
    result_.graph.tasks.push_back(std::move(task));
    result_.instances.push_back(instance);
  }

  const Program& program_;
  kernels::Range all_;
  Index tile_;
  std::vector<std::size_t>
      first_value_;  ///< By slot. Its tiles' or groups' values follow in order.
  TiledProgram result_;
};

}  // namespace

TiledProgram cut_into_tiles(const Program& program, Index samples, Index tile, Order order) {
  return Instantiator(program, samples, tile).run(order);
}

Index largest_tile(const Program& program) {
  Index tile = std::numeric_limits<Index>::max();
  for (const Slot& slot : program.slots) {
    if (slot.tiled) tile = std::min(tile, kMostElements / slot.elements);
  }
  return std::max<Index>(tile, 1);
}

}  // namespace overspill::graph
