// Runs a `__global__` kernel on the host, a block at a time, with a fibre for each thread that
// waits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace overspill::sim {

/// A kernel with its one argument, whose type only `invoke` knows.
struct KernelCall {
  void (*kernel)();
  void (*invoke)(void (*kernel)(), const void* argument);
  const void* argument;
  std::size_t argument_bytes;
};

/// Checks the launch limits, copies the argument and queues the kernel.
cudaError_t launch(const KernelCall& call, dim3 grid, dim3 block, std::size_t shared_bytes,
                   cudaStream_t stream);

// For use inside a kernel.
uint3 thread_index();
uint3 block_index();
dim3 block_size();
dim3 grid_size();
/// `line` tells one barrier from another.
void barrier(int line);
/// The `value` of the warp's lane `source`, once all lanes of `mask` have offered theirs.
std::uint64_t exchange(unsigned mask, std::uint64_t value, unsigned source);

/// Called for each memory access of instrumented code, inside a kernel or not.
void observe(const void* instruction, const void* address, std::size_t bytes, bool is_write);
/// Fails the running kernel, whose address does not suit its type.
void report_misaligned();

}  // namespace overspill::sim
