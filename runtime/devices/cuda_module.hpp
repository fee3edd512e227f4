#pragma once

#include "devices/device.hpp"

namespace overspill::devices {

/// Loads the CUDA back end, which then stays loaded. Throws std::runtime_error, saying what is
/// missing, if it cannot. It is a module so that the program starts without CUDA's libraries.
const CudaModule& load_cuda_module();

}  // namespace overspill::devices
