#pragma once

#include <map>
#include <tuple>

#include "passes/passes.hpp"

namespace overspill::passes {

/// Knows in which pieces each value exists, and makes the copies that give a node any other.
class SlabStore {
 public:
  struct Piece {
    ops::Range range;  ///< Of each block's elements.
    ValueId value = kAbsent;
  };
  struct Pieces {
    Index blocks = 1;
    std::vector<Piece> list;  ///< In order, and without gaps.
  };

  explicit SlabStore(Graph& graph) : graph_(graph) {}

  /// Later copies are for this slab of a node.
  void work_for(const ir::Node& node, Index slab) {
    user_ = &node;
    slab_ = slab;
  }
  /// The copies since the last call, each with the number of the slab that it must come before.
  std::vector<ir::Node> take_copies();

  /// Cuts a value that comes from the host. Its slot is then used only in those pieces.
  void receive(ValueId id, ops::Cut cut, Index count);
  /// The values that stand in a value's host slot.
  [[nodiscard]] Values in_slot(ValueId id) const;

  ValueId read(ValueId id, Index blocks, ops::Range range);
  ValueId read_whole(ValueId id);
  /// The next piece of a value, for a slab to write. A mask has a `type` of its own.
  ValueId write(ValueId id, Index blocks, ops::Range range, std::optional<ir::Type> type = {});
  /// Null if the value is whole.
  [[nodiscard]] const Pieces* pieces_of(ValueId id) const;
  /// For a value that has been updated.
  void forget_copies(ValueId id);

 private:
  struct Source {
    ValueId value;
    ops::Range range;
  };

  ValueId add_temporary(ValueId like, Index elements);
  ValueId add_to_slot(ValueId id, Index first, Index elements);
  void copy(const char* op, const std::vector<Source>& sources, Index blocks, ValueId result,
            Index before_slab);
  ValueId on_device(ValueId id, std::size_t number);

  Graph& graph_;
  const ir::Node* user_ = nullptr;
  Index slab_ = 0;
  std::map<ValueId, Pieces> pieces_;
  std::map<ValueId, Values> slots_;  ///< By piece, and then by block.
  /// By the value, and then the blocks and the range.
  std::map<ValueId, std::map<std::tuple<Index, Index, Index>, ValueId>> copied_;
  std::map<ValueId, Index> first_readers_;  ///< Of pieces, among the present node's slabs.
  std::vector<ir::Node> copies_;
};

}  // namespace overspill::passes
