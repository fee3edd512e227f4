#include "passes/slab_store.hpp"

#include <algorithm>
#include <utility>

#include "passes/slab_axes.hpp"

namespace overspill::passes {
namespace {

using ops::Range;

/// Whether its slot is the trainer's, and not a host task's own.
bool has_lasting_slot(const ir::Value& value) {
  return value.role != ir::Role::temporary && value.role < ir::Role::handed;
}

}  // namespace

std::vector<ir::Node> SlabStore::take_copies() {
  first_readers_.clear();
  std::ranges::stable_sort(copies_, {}, [](const ir::Node& node) { return node.slab.number; });
  return std::exchange(copies_, {});
}

ValueId SlabStore::add_temporary(ValueId like, Index elements) {
  ir::Type type = graph_.type(like);
  type.shape = {elements};
  type.layout.clear();
  return graph_.add({type}, "a slab");
}

ValueId SlabStore::add_to_slot(ValueId id, Index first, Index elements) {
  const ValueId part = add_temporary(id, elements);
  ir::Value& value = graph_.values[part];
  value.role = graph_.values[id].role;
  value.index = graph_.values[id].index;
  value.offset = first;
  value.part_of = id;
  return slots_[id].emplace_back(part);
}

void SlabStore::copy(const char* op, const std::vector<Source>& sources, Index blocks,
                     ValueId result, Index before_slab) {
  ir::Node node{op, {}, {}, {result}, {}, user_->layer, user_->is_forward};
  Shape firsts;
  Shape counts;
  for (const Source& source : sources) {
    node.inputs.push_back(source.value);
    firsts.push_back(source.range.begin);
    counts.push_back(source.range.size());
  }
  node.attributes = {{"blocks", blocks}, {"firsts", firsts}, {"counts", counts}};
  node.slab.number = before_slab;
  copies_.push_back(std::move(node));
}

void SlabStore::receive(ValueId id, ops::Cut cut, Index count) {
  const Index block = graph_.type(id).elements() / cut.blocks;
  Pieces& own = pieces_[id] = {cut.blocks};
  count = std::min(count, cut.rows);
  for (Index slab = 0; slab < count; ++slab) {
    const Range rows = share_of(cut.rows, slab, count);
    const Range range{block / cut.rows * rows.begin, block / cut.rows * rows.end};
    for (Index i = 0; i < cut.blocks; ++i) add_to_slot(id, i * block + range.begin, range.size());
    own.list.push_back({range, cut.blocks == 1 ? slots_[id].back() : kAbsent});
  }
}

Values SlabStore::in_slot(ValueId id) const {
  return slots_.contains(id) ? slots_.at(id) : Values{id};
}

/// The blocks of a piece lie apart on the host, and are joined when it is first needed.
ValueId SlabStore::on_device(ValueId id, std::size_t number) {
  const Index blocks = pieces_.at(id).blocks;
  Piece& piece = pieces_.at(id).list[number];
  if (piece.value != kAbsent) return piece.value;
  std::vector<Source> sources;
  sources.reserve(blocks);
  for (Index i = 0; i < blocks; ++i)
    sources.push_back({slots_.at(id)[number * blocks + i], {0, piece.range.size()}});
  piece.value = add_temporary(id, blocks * piece.range.size());
  copy("join", sources, 1, piece.value, slab_);
  return piece.value;
}

ValueId SlabStore::read(ValueId id, Index blocks, Range range) {
  const std::tuple key(blocks, range.begin, range.end);
  if (const auto known = copied_[id].find(key); known != copied_[id].end()) return known->second;
  const Range wanted = range;
  range = {std::max<Index>(range.begin, 0),
           std::min(range.end, graph_.type(id).elements() / blocks)};
  std::vector<Source> sources;
  const Pieces* own = pieces_of(id);
  if (own == nullptr || own->blocks != blocks) {
    sources.push_back({read_whole(id), range});
  } else {
    auto piece = std::ranges::partition_point(
        own->list, [&](const Piece& one) { return one.range.end <= range.begin; });
    for (; piece != own->list.end() && piece->range.begin < range.end; ++piece) {
      const ValueId value = on_device(id, piece - own->list.begin());
      const Range part{std::max(range.begin, piece->range.begin) - piece->range.begin,
                       std::min(range.end, piece->range.end) - piece->range.begin};
      const bool is_only = part.size() == range.size();
      if (is_only && part.size() == piece->range.size() && part.size() == wanted.size())
        return value;
      const Index first_reader = first_readers_.try_emplace(value, slab_).first->second;
      sources.push_back({value, part});
      if (is_only || 2 * part.size() > piece->range.size()) continue;
      const ValueId halo = add_temporary(id, blocks * part.size());
      copy("halo", {sources.back()}, blocks, halo, first_reader);
      sources.back() = {halo, {0, part.size()}};
    }
  }
  const ValueId joined = add_temporary(id, blocks * wanted.size());
  copy("join", sources, blocks, joined, slab_);
  if (own != nullptr && own->blocks != blocks) copies_.back().attributes["is_whole"] = true;
  if (range.size() < wanted.size())
    copies_.back().attributes.insert(
        {{"has_zeros", true}, {"zeros_before", range.begin - wanted.begin}});
  return copied_[id][key] = joined;
}

ValueId SlabStore::read_whole(ValueId id) {
  const Pieces* own = pieces_of(id);
  if (own == nullptr) return id;
  const auto [entry, is_new] = copied_[id].try_emplace({0, 0, 0}, id);
  if (!is_new) return entry->second;
  if (has_lasting_slot(graph_.values[id]))
    entry->second = graph_.add({graph_.type(id)}, user_->layer);
  std::vector<Source> sources;
  sources.reserve(own->list.size());
  for (std::size_t i = 0; i < own->list.size(); ++i)
    sources.push_back({on_device(id, i), {0, own->list[i].range.size()}});
  copy("join", sources, own->blocks, entry->second, slab_);
  copies_.back().attributes["is_whole"] = true;
  return entry->second;
}

ValueId SlabStore::write(ValueId id, Index blocks, Range range, std::optional<ir::Type> type) {
  const bool leaves = has_lasting_slot(graph_.values[id]);
  const ValueId piece = type                    ? graph_.add({*type}, user_->layer)
                        : leaves && blocks == 1 ? add_to_slot(id, range.begin, range.size())
                                                : add_temporary(id, blocks * range.size());
  for (Index i = 0; leaves && blocks > 1 && i < blocks; ++i) {
    const Index first = i * (graph_.type(id).elements() / blocks) + range.begin;
    copy("join", {{piece, {i * range.size(), (i + 1) * range.size()}}}, 1,
         add_to_slot(id, first, range.size()), slab_ + 1);
  }
  pieces_[id].blocks = blocks;
  pieces_[id].list.push_back({range, piece});
  return piece;
}

const SlabStore::Pieces* SlabStore::pieces_of(ValueId id) const {
  const auto found = pieces_.find(id);
  return found != pieces_.end() ? &found->second : nullptr;
}

void SlabStore::forget_copies(ValueId id) { copied_.erase(id); }

}  // namespace overspill::passes
