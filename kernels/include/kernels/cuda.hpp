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

/// A launcher that queues each call on `stream` of the current device, which must outlive it.
std::unique_ptr<Launcher> make_cuda_launcher(cudaStream_t stream, bool allow_tf32);

}  // namespace overspill::kernels
