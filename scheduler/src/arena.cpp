#include "arena.hpp"

namespace overspill::scheduler {

std::size_t Arena::index_at(std::size_t offset) const {
  const auto after = std::partition_point(blocks_.begin(), blocks_.end(), [&](const Block& block) {
    return block.offset + block.bytes <= offset;
  });
  return after - blocks_.begin();
}

void Arena::split(std::size_t offset) {
  const std::size_t i = index_at(offset);
  if (i == blocks_.size() || blocks_[i].offset == offset) return;
  Block upper = blocks_[i];
  blocks_[i].bytes = offset - upper.offset;
  upper.bytes -= blocks_[i].bytes;
  upper.offset = offset;
  blocks_.insert(blocks_.begin() + i + 1, upper);
}

std::vector<ValueId> Arena::occupants(std::size_t offset, std::size_t bytes) const {
  std::vector<ValueId> values;
  for (std::size_t i = index_at(offset); i < blocks_.size() && blocks_[i].offset < offset + bytes;
       ++i) {
    if (blocks_[i].value != kNone) values.push_back(blocks_[i].value);
  }
  return values;
}

double Arena::take(std::size_t offset, std::size_t bytes) {
  split(offset);
  split(offset + bytes);
  const auto first = blocks_.begin() + index_at(offset);
  const auto last = blocks_.begin() + index_at(offset + bytes);
  double ready = 0;
  for (auto block = first; block != last; ++block) ready = std::max(ready, block->ready);
  *first = {offset, bytes, kTaken, ready};
  blocks_.erase(first + 1, last);
  return ready;
}

void Arena::assign(std::size_t offset, ValueId value) { blocks_[index_at(offset)].value = value; }

void Arena::release(std::size_t offset, double ready) {
  Block& block = blocks_[index_at(offset)];
  block.value = kNone;
  block.ready = std::max(block.ready, ready);
}

void Arena::forget_before(double moment) {
  const auto is_old_gap = [&](const Block& block) {
    return block.value == kNone && block.ready <= moment;
  };
  std::size_t kept = 0;
  for (std::size_t i = 1; i < blocks_.size(); ++i) {
    Block& last = blocks_[kept];
    if (is_old_gap(last) && is_old_gap(blocks_[i])) {
      last.bytes += blocks_[i].bytes;
      last.ready = std::max(last.ready, blocks_[i].ready);
    } else {
      blocks_[++kept] = blocks_[i];
    }
  }
  blocks_.resize(kept + 1);
}

}  // namespace overspill::scheduler
