#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace overspill::scheduler {

/// A block that is live over the half-open interval [begin, end).
struct Lifetime {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  std::size_t bytes = 0;
};

struct Packing {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  std::size_t work = 0;  ///< The taken spans that were looked at, which is what costs time.
};

/// Places blocks so that no two live ones overlap: first fit by falling size, and if that wastes
/// space, by orders that favour long lives.
Packing pack(const std::vector<Lifetime>& blocks);

/// Improves on valid `offsets`, and never ends higher than they do.
Packing repack(const std::vector<Lifetime>& blocks, const std::vector<std::size_t>& offsets);

/// The most bytes live at once, which no packing can go below.
std::size_t peak_live_bytes(const std::vector<Lifetime>& blocks);

}  // namespace overspill::scheduler
