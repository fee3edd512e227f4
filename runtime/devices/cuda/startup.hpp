// What is settled before an arena is sized, so that it fails with its cause and not in step 1.
#pragma once

#include <cstddef>
#include <string>

#include "devices/device.hpp"
#include "kernels/cuda.hpp"

namespace overspill::devices::cuda {

/// Versions as the libraries give them, such as 12090 and 91002.
struct Libraries {
  int cuda = 0;
  int cudnn = 0;
  std::string cudnn_path;
};

/// Throws std::runtime_error, saying what to install, if the card is too old for the libraries.
void check_age(const cudaDeviceProp& card, const Libraries& loaded);

/// Makes a card current. Throws std::runtime_error if there is no such card, if the driver is too
/// old for this CUDA, if the card is too old for this CUDA or cuDNN, or if it is full.
cudaDeviceProp open_card(int index);

CardAttributes attributes_of(int index, const cudaDeviceProp& card);

/// Looks at every card, and throws for none of the faults that `open_card` does.
CudaFacts survey();

/// Runs a little of our kernels, cuBLAS and cuDNN, since they load into device memory at first use.
void warm_up(kernels::Launcher& launcher, cudaStream_t stream);

struct MemoryInfo {
  std::size_t free = 0;
  std::size_t total = 0;
};

MemoryInfo memory_info();

/// Throws unless more is free than kernels are expected to take.
void require_room();

std::string mebibytes(std::size_t bytes);

}  // namespace overspill::devices::cuda
