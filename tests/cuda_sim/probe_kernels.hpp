#pragma once

#include <cuda_runtime_api.h>

namespace overspill::sim {

/// Small kernels that test the fibre runner, most with a planted bug.
enum class Probe {
  sum,  ///< `values[0]` becomes the block's sum, by shuffles and shared memory.
  sum_without_barrier,
  sum_with_early_return,  ///< Some lanes leave before a shuffle.
  divergent_barrier,
  last_writer,  ///< Each thread writes its number to `values[0]`.
  misaligned,
  four_lanes,  ///< Copies 16 bytes in one access, as the next two do from or to a bad address.
  misaligned_load,
  misaligned_store,
  // Each thread adds one to four values.
  adjacent_threads,
  thread_a_row,  ///< Its own are adjacent, in a row of 64.
  thread_a_vector,
};

cudaError_t launch_probe(Probe probe, int* values, dim3 grid, dim3 block, cudaStream_t stream);

}  // namespace overspill::sim
