#include "cuda_sim/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda_sim/card.hpp"
#include "devices/pages.hpp"

namespace overspill::sim {
namespace {

/// The bytes that the running operation has used, as a bit each. Kernels touch a few at a time and
/// in any order, so ranges are gathered here and checked once.
class Footprint {
 public:
  explicit Footprint(std::size_t bytes) : words_(bytes / 64 + 1) {}

  void add(std::size_t begin, std::size_t end) {
    while (begin < end) {
      const std::size_t count = std::min(end - begin, 64 - begin % 64);
      std::uint64_t& word = words_[begin / 64];
      if (word == 0) dirty_.push_back(begin / 64);
      word |= ~std::uint64_t{0} >> (64 - count) << (begin % 64);
      begin += count;
    }
  }

  /// Its half-open ranges, in order. Leaves it empty.
  std::vector<std::pair<std::size_t, std::size_t>> take() {
    std::vector<std::pair<std::size_t, std::size_t>> ranges;
    std::sort(dirty_.begin(), dirty_.end());
    for (const std::size_t index : dirty_) {
      for (std::uint64_t& word = words_[index]; word != 0;) {
        const int first = std::countr_zero(word);
        const int last = first + std::countr_one(word >> first);
        word = last == 64 ? 0 : word >> last << last;
        if (ranges.empty() || ranges.back().second != index * 64 + first) {
          ranges.emplace_back(index * 64 + first, 0);
        }
        ranges.back().second = index * 64 + last;
      }
    }
    dirty_.clear();
    return ranges;
  }

 private:
  std::vector<std::uint64_t> words_;
  std::vector<std::size_t> dirty_;
};

struct History {
  Actor writer;
  Clock readers{};  ///< By stream, its last operation to read since that write.
};

struct Allocation {
  /// It has pages of its own, unless it is given a `block`.
  Allocation(Space kind, std::size_t size, void* block = nullptr)
      : space(kind),
        bytes(size),
        data(block != nullptr ? block : pages.emplace(size).data()),
        reads(size),
        writes(size) {}

  [[nodiscard]] bool holds(const void* begin, std::size_t size) const {
    return offset(begin) <= bytes && size <= bytes - offset(begin);
  }
  [[nodiscard]] std::size_t offset(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(data);
  }
  void protect(int rights) const {
    if (space == Space::device) mprotect(data, bytes, rights);
  }

  void check(const Actor& actor, Use use) {
    const auto split = [&](std::size_t at) {
      return history.emplace(at, std::prev(history.upper_bound(at))->second).first;
    };
    for (const auto& [begin, end] : (use == Use::read ? reads : writes).take()) {
      const auto last = split(end);
      const auto first = split(begin);
      for (auto range = first; range != last; ++range) {
        History& past = range->second;
        const std::size_t writer = past.writer.stream;
        if (actor.clock[writer] < past.writer.clock[writer]) {
          race(actor, range->first, std::string(past.writer.name) + " that writes it");
        }
        for (std::size_t stream = 0; use == Use::write && stream < kMostStreams; ++stream) {
          if (actor.clock[stream] < past.readers[stream])
            race(actor, range->first, "work that reads it");
        }
        past.readers[actor.stream] = actor.clock[actor.stream];
      }
      if (use == Use::read) continue;
      history.erase(std::next(first), last);
      first->second = {actor, {}};
    }
  }

  [[noreturn]] void race(const Actor& actor, std::size_t at, const std::string& other) const {
    throw Fault(std::string("a race: ") + actor.name + " uses byte " + std::to_string(at) +
                (space == Space::device ? " of device" : " of pinned") +
                " memory, in no order with another stream's " + other);
  }

  Space space;
  std::size_t bytes;
  std::optional<devices::Pages> pages;
  void* data;
  Footprint reads;
  Footprint writes;
  std::map<std::size_t, History> history{{0, {}}};  ///< By the start of each range.
};

std::list<Allocation> allocations;

Allocation* find(const void* begin, std::size_t bytes) {
  for (Allocation& allocation : allocations) {
    if (allocation.holds(begin, bytes)) return &allocation;
  }
  return nullptr;
}

}  // namespace

void* allocate(Space space, std::size_t bytes) {
  // Kernels look up each access, so device memory goes first.
  const Allocation& made = *allocations.emplace(
      space == Space::device ? allocations.begin() : allocations.end(), space, bytes);
  if (card().tracer == nullptr) std::memset(made.data, 0xff, bytes);
  made.protect(PROT_NONE);
  return made.data;
}

void pin(void* block, std::size_t bytes) {
  require(find(block, 1) == nullptr, "memory is pinned twice");
  allocations.emplace_back(Space::pinned, bytes, block);
}

void release(Space space, void* block) {
  require(allocations.remove_if([&](const Allocation& allocation) {
    return allocation.space == space && allocation.data == block;
  }) == 1,
          "memory is freed twice, or by the wrong call");
}

std::size_t allocated_bytes(Space space) {
  std::size_t bytes = 0;
  for (const Allocation& allocation : allocations)
    bytes += allocation.space == space ? allocation.bytes : 0;
  return bytes;
}

std::size_t free_bytes() {
  const std::size_t taken =
      allocated_bytes(Space::device) + log().kernels.size() * card().bytes_per_kernel;
  return card().free_bytes - std::min(card().free_bytes, taken);
}

Space space_of(const void* begin, std::size_t bytes) {
  const Allocation* allocation = find(begin, bytes);
  return allocation != nullptr ? allocation->space : Space::pageable;
}

DeviceAccess::DeviceAccess() {
  for (const Allocation& allocation : allocations) allocation.protect(PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  for (Allocation& allocation : allocations) {
    allocation.protect(PROT_NONE);
    allocation.reads.take();  // What a failed operation left.
    allocation.writes.take();
  }
}

bool touch(const void* begin, std::size_t bytes, Use use) {
  Allocation* allocation = find(begin, bytes);
  if (allocation == nullptr) return false;
  const std::size_t offset = allocation->offset(begin);
  (use == Use::read ? allocation->reads : allocation->writes).add(offset, offset + bytes);
  return true;
}

void check_touches(const Actor& actor) {
  for (Allocation& allocation : allocations) {
    allocation.check(actor, Use::read);
    allocation.check(actor, Use::write);
  }
}

}  // namespace overspill::sim
