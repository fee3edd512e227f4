#pragma once

#include <memory>

#include "kernels/call.hpp"

namespace overspill::kernels {

/// A launcher that runs each call on all cores before it returns. For one thread at a time.
std::unique_ptr<Launcher> make_cpu_launcher();

/// Whether this processor has instructions for products in bf16, and oneDNN may use them.
bool cpu_multiplies_bf16();

}  // namespace overspill::kernels
