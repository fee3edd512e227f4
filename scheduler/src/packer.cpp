#include "scheduler/packer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace overspill::scheduler {
namespace {

std::uint32_t end_of_time(const std::vector<Lifetime>& blocks) {
  std::uint32_t end = 0;
  for (const Lifetime& block : blocks) end = std::max(end, block.end);
  return end;
}

using Span = std::pair<std::size_t, std::size_t>;  // Half-open, in bytes.
using SortedSpans = std::span<const Span>;

/// Sorted spans, with touching ones joined so that a full arena is a short list.
class SpanSet {
 public:
  void add(Span span) {
    auto first = std::lower_bound(spans_.begin(), spans_.end(), span.first,
                                  [](const Span& s, std::size_t at) { return s.second < at; });
    auto last = first;
    for (; last != spans_.end() && last->first <= span.second; ++last) {
      span = {std::min(span.first, last->first), std::max(span.second, last->second)};
    }
    spans_.insert(spans_.erase(first, last), span);
  }
  [[nodiscard]] SortedSpans spans() const { return spans_; }

 private:
  std::vector<Span> spans_;
};

/// A segment tree over time that answers "which addresses are taken at any moment of this
/// lifetime?" without visiting each block that is.
class Occupancy {
 public:
  explicit Occupancy(std::uint32_t end) {
    while (leaves_ < end) leaves_ *= 2;
    throughout_.resize(2 * leaves_);
    sometime_.resize(2 * leaves_);
  }

  /// Sorted lists, which may overlap each other. They are valid until the next `take`.
  [[nodiscard]] std::vector<SortedSpans> taken(const Lifetime& block) const {
    std::vector<SortedSpans> lists;
    visit(block, 1, 0, leaves_, [&](std::size_t node, bool covered) {
      const SortedSpans spans = (covered ? sometime_ : throughout_)[node].spans();
      if (!spans.empty()) lists.push_back(spans);
    });
    return lists;
  }

  void take(const Lifetime& block, Span span) {
    visit(block, 1, 0, leaves_, [&](std::size_t node, bool covered) {
      sometime_[node].add(span);
      if (covered) throughout_[node].add(span);
    });
  }

 private:
  /// Calls `act` on the largest nodes that `block` covers, and on their ancestors.
  template <class Act>
  static void visit(const Lifetime& block, std::size_t node,  // NOLINT(misc-no-recursion)
                    std::size_t begin, std::size_t end, const Act& act) {
    if (block.end <= begin || end <= block.begin) return;
    const bool covered = block.begin <= begin && end <= block.end;
    act(node, covered);
    if (covered) return;
    visit(block, 2 * node, begin, (begin + end) / 2, act);
    visit(block, 2 * node + 1, (begin + end) / 2, end, act);
  }

  std::size_t leaves_ = 1;
  std::vector<SpanSet> throughout_;
  std::vector<SpanSet> sometime_;
};

/// The lowest offset where `bytes` overlap no list. Each list in turn pushes the offset past what
/// is in its way, which is much quicker than merging them.
std::size_t lowest_gap(std::vector<SortedSpans> lists, std::size_t bytes) {
  std::size_t offset = 0;
  std::size_t before = 0;
  do {
    before = offset;
    for (SortedSpans& list : lists) {
      for (; !list.empty() && list.front().first < offset + bytes; list = list.subspan(1))
        offset = std::max(offset, list.front().second);
    }
  } while (offset != before);
  return offset;
}

/// First fit, by falling weight.
Packing first_fit(const std::vector<Lifetime>& blocks, const std::vector<double>& weights) {
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(weights[b], blocks[a].begin) < std::pair(weights[a], blocks[b].begin);
  });

  Packing packing{.offsets = std::vector<std::size_t>(blocks.size())};
  Occupancy occupancy(end_of_time(blocks));
  for (const std::size_t id : order) {
    const Lifetime& block = blocks[id];
    if (block.bytes == 0) continue;
    std::vector<SortedSpans> lists = occupancy.taken(block);
    for (const SortedSpans list : lists) packing.work += list.size();
    const std::size_t offset = lowest_gap(std::move(lists), block.bytes);
    occupancy.take(block, {offset, offset + block.bytes});
    packing.offsets[id] = offset;
    packing.bytes = std::max(packing.bytes, offset + block.bytes);
  }
  return packing;
}

/// Size, times lifetime to the power `patience`.
std::vector<double> by_size(const std::vector<Lifetime>& blocks, double patience) {
  std::vector<double> weights;
  weights.reserve(blocks.size());
  for (const Lifetime& block : blocks) {
    weights.push_back(static_cast<double>(block.bytes) *
                      std::pow(block.end - block.begin, patience));
  }
  return weights;
}

/// Places the blocks that end highest first, which often closes the gaps that held them up there.
std::vector<double> highest_first(const std::vector<Lifetime>& blocks,
                                  const std::vector<std::size_t>& offsets) {
  std::vector<double> weights(blocks.size());
  for (std::size_t id = 0; id < blocks.size(); ++id)
    weights[id] = static_cast<double>(offsets[id] + blocks[id].bytes);
  return weights;
}

/// Turns a packing upside down and lets it settle, which can never make it higher, while that pays.
Packing settled(const std::vector<Lifetime>& blocks, const std::vector<std::size_t>& offsets) {
  constexpr int kMostTurns = 6;
  Packing packing = first_fit(blocks, highest_first(blocks, offsets));
  for (int turn = 1; turn < kMostTurns; ++turn) {
    const std::size_t before = packing.bytes;
    const std::size_t work = packing.work;
    packing = first_fit(blocks, highest_first(blocks, packing.offsets));
    packing.work += work;
    if (packing.bytes > before - before / 1000) break;
  }
  return packing;
}

}  // namespace

Packing pack(const std::vector<Lifetime>& blocks) {
  const std::size_t floor = peak_live_bytes(blocks);
  Packing best = first_fit(blocks, by_size(blocks, 0));
  for (const double patience : {1.0, 0.3, 4.0}) {
    if (best.bytes <= floor + floor / 200) return best;
    Packing other = first_fit(blocks, by_size(blocks, patience));
    if (other.bytes < best.bytes) best = std::move(other);
  }
  return settled(blocks, best.offsets);
}

Packing repack(const std::vector<Lifetime>& blocks, const std::vector<std::size_t>& offsets) {
  Packing old = settled(blocks, offsets);
  Packing fresh = first_fit(blocks, by_size(blocks, 0.3));
  old.work = fresh.work = old.work + fresh.work;
  return fresh.bytes < old.bytes ? fresh : old;
}

std::size_t peak_live_bytes(const std::vector<Lifetime>& blocks) {
  std::vector<std::size_t> live(end_of_time(blocks) + 1);
  for (const Lifetime& block : blocks) {
    live[block.begin] += block.bytes;
    live[block.end] -= block.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return *std::max_element(live.begin(), live.end());
}

}  // namespace overspill::scheduler
