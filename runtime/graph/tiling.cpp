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

/// Which of a segment's tiles a node runs with.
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

class Instantiator {
 public:
  Instantiator(const Program& program, Index samples, Index tile)
      : program_(program), samples_(samples), tile_(tile) {
    result_.graph.slot_bytes = program.slot_bytes;
    for (const Slot& slot : program.slots) {
      first_value_.push_back(result_.graph.values.size());
      for (Index first = 0; first < (slot.tiled ? samples : 1); first += tile) {
        const Index count = slot.tiled ? std::min(tile, samples - first) : 1;
        result_.graph.values.push_back({static_cast<std::size_t>(slot.bytes() * count), slot.role,
                                        slot.host_offset + slot.bytes() * first});
      }
    }
  }

  TiledProgram run(Order kind) && {
    const Sequence order =
        order_nodes(program_, kind == Order::by_layer ? tile_ : samples_, kind != Order::by_tile);
    for (const Segment& segment : order.segments) {
      result_.graph.barriers.push_back(result_.graph.tasks.size());
      for (Index first = 0; first < samples_; first += tile_) {
        for (std::size_t node = segment.begin; node < segment.end; ++node) {
          const Turn turn = order.turns[node];
          if (turn == Turn::each) {
            add_task({node, first, std::min(tile_, samples_ - first)});
          } else if (turn == Turn::first ? first == 0 : first + tile_ >= samples_) {
            add_task({node, 0, samples_});
          }
        }
      }
    }
    return std::move(result_);
  }

 private:
  void add_task(const Instance& instance) {
    const Node& node = program_.nodes[instance.node];
    const auto value_of = [&](SlotId slot) {
      const Index tile = program_.slots[slot].tiled ? instance.first_sample / tile_ : 0;
      return static_cast<scheduler::ValueId>(first_value_[slot] + tile);
    };
    scheduler::Task task{.recomputable = true};
    for (const SlotId slot : node.reads) task.reads.push_back(value_of(slot));
    // Once one write becomes an update the rest must too, to keep the operands in the node's order.
    for (const SlotId slot : node.writes) {
      const bool adds = instance.first_sample > 0 && !program_.slots[slot].tiled;
      if (!adds && !task.updates.empty()) {
        throw std::logic_error(node.name + " must list its tiled results before its shared ones");
      }
      (adds ? task.updates : task.writes).push_back(value_of(slot));
    }
    for (const SlotId slot : node.updates) task.updates.push_back(value_of(slot));
    if (node.workspace) task.workspace_bytes = node.workspace(instance.samples);
    result_.graph.tasks.push_back(std::move(task));
    result_.instances.push_back(instance);
  }

  const Program& program_;
  Index samples_;
  Index tile_;
  std::vector<std::size_t> first_value_;  ///< By slot. Its tiles' values follow in order.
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
