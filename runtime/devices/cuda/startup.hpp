// What is settled before an arena is sized, so that it fails with its cause and not in step 1.
#pragma once

#include <cstddef>
#include <string>

#include "devices/device.hpp"
#include "kernels/cuda.hpp"

namespace overspill::devices::cuda {

/// Makes a card current. Throws std::runtime_error if there is no such card, if the driver is too
/// old for this CUDA, if the card is too old for this CUDA or cuDNN, or if it is full.
cudaDeviceProp open_card(int index);

/// Looks at every card, and throws for none of the faults that `open_card` does.
CudaFacts survey();

/// Runs a little of our kernels, cuBLAS and cuDNN, since they load into device memory at first use.
void warm_up(kernels::Launcher& launcher, cudaStream_t stream);

struct MemoryInfo {
  std::size_t free = 0;
  std::size_t total = 0;
  /// `free`, less a reserve for the kernels that still load later.
  std::size_t usable = 0;
};

MemoryInfo memory_info();

/// Throws unless something is usable.
void require_room();

std::string mebibytes(std::size_t bytes);

}  // namespace overspill::devices::cuda
