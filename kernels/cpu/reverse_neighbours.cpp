#include <tbb/parallel_for.h>

#include <algorithm>
#include <numeric>

#include "libraries.hpp"

namespace overspill::kernels::cpu {

/// A counting sort, which is stable and so leaves each point's edges in rising order.
void run(const ReverseNeighbours& call) {
  const Index edge_count = call.cloud_edges;
  tbb::parallel_for(Index{0}, call.clouds, [&](Index cloud) {
    const std::int32_t* targets = call.neighbours + cloud * edge_count;
    std::int32_t* starts = call.starts + cloud * (call.points + 1);
    std::int32_t* cursors = static_cast<std::int32_t*>(call.workspace.data) + cloud * call.points;
    std::fill_n(starts, call.points + 1, 0);
    for (Index edge = 0; edge < edge_count; ++edge) ++starts[targets[edge] + 1];
    std::partial_sum(starts, starts + call.points + 1, starts);
    std::copy_n(starts, call.points, cursors);
    for (std::int32_t edge = 0; edge < edge_count; ++edge) {
      call.edges[cloud * edge_count + cursors[targets[edge]]++] = edge;
    }
  });
}

}  // namespace overspill::kernels::cpu
