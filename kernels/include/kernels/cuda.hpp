#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "kernels/call.hpp"

namespace overspill::kernels {

/// Throws std::runtime_error, naming `action`, unless `status` is success.
void check_cuda(cudaError_t status, const char* action);

/// That of the library which is loaded, such as 91002 for 9.10.2.
int cudnn_version();
/// The file that it was loaded from.
std::string cudnn_path();

class CardLauncher : public Launcher {
 public:
  /// Chooses how a convolution is to run, and loads its engine. It queues nothing, and reads none
  /// of the call's pointers. A shape that is not prepared gets the same choice at its first launch.
  virtual void prepare(const Convolve& call) = 0;
};

/// A launcher that queues each call on `stream` of the current device, which must outlive it.
std::unique_ptr<CardLauncher> make_cuda_launcher(cudaStream_t stream, int capability,
                                                 Numerics numerics);

}  // namespace overspill::kernels
