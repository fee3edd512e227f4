#include <oneapi/tbb/parallel_for.h>

#include <algorithm>

#include "libraries.hpp"

namespace overspill::kernels::cpu {

void run(const Sort& call) {
  tbb::parallel_for(Index{0}, call.rows, [&](Index row) {
    const Index first = row * call.columns;
    std::uint64_t* entries = static_cast<std::uint64_t*>(call.workspace.data) + first;
    const auto order_by = [&](const auto& precedes) {
      std::nth_element(entries, entries + call.k, entries + call.columns, precedes);
      std::sort(entries, entries + call.k, precedes);
    };
    const bool holds_keys = call.x.type == Number::float32;
    for (Index i = 0; i < call.columns; ++i)
      entries[i] = (holds_keys ? call.key(first + i) : 0) | i;
    if (holds_keys) {
      order_by(std::less());
    } else {
      order_by([&](Index a, Index b) {
        return std::pair(call.key(first + a), a) < std::pair(call.key(first + b), b);
      });
    }
    std::transform(entries, entries + call.k, call.places + row * call.k,
                   [](std::uint64_t entry) { return static_cast<std::int32_t>(entry); });
  });
}

}  // namespace overspill::kernels::cpu
