// A merge sort in which each element finds its own place, by a binary search in the other run. Only
// the first k of a run are kept.
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

struct Merge {
  Sort call;
  const std::int32_t* from;  ///< Null for runs of one.
  std::int32_t* to;
  Index to_stride;
  Index run;
};

__global__ void merge_runs(Merge merge) {
  const Sort& call = merge.call;
  for (Index cell = first_item(); cell < call.rows * call.columns; cell += item_stride()) {
    const Index row = quotient(cell, call.columns);
    const Index first = row * call.columns;
    const Index offset = (cell - first) & (merge.run - 1);
    if (offset >= call.k) continue;
    const auto place_at = [&](Index i) -> Index {
      return merge.from != nullptr ? merge.from[first + i] : i;
    };
    const Index place = place_at(cell - first);
    const std::uint64_t key = call.key(first + place);
    const Index own = cell - first - offset;
    const Index other = own ^ merge.run;
    Index ahead = 0;
    for (Index end = lesser(lesser(merge.run, call.k), call.columns - other); ahead < end;) {
      const Index middle = (ahead + end) / 2;
      const std::uint64_t rival = call.key(first + place_at(other + middle));
      if (rival < key || (rival == key && other < own)) {
        ahead = middle + 1;
      } else {
        end = middle;
      }
    }
    if (offset + ahead < call.k)
      merge.to[row * merge.to_stride + lesser(own, other) + offset + ahead] =
          static_cast<std::int32_t>(place);
  }
}

}  // namespace

void run(const Sort& call, cudaStream_t stream) {
  const Index cells = call.rows * call.columns;
  const std::int32_t* from = nullptr;
  for (Index pass = 0; pass < call.card_passes(); ++pass) {
    const bool is_last = pass + 1 == call.card_passes();
    std::int32_t* to =
        is_last ? call.places : static_cast<std::int32_t*>(call.workspace.data) + pass % 2 * cells;
    launch(merge_runs, ceil_div(cells, kBlockThreads), kBlockThreads, stream,
           Merge{call, from, to, is_last ? call.k : call.columns, Index{1} << pass});
    from = to;
  }
}

}  // namespace overspill::kernels::cuda
