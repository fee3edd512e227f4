#pragma once

#include <memory>

#include "kernels/call.hpp"

namespace overspill::kernels {

/// A launcher that runs each call on all cores before it returns. For one thread at a time.
std::unique_ptr<Launcher> make_cpu_launcher();

}  // namespace overspill::kernels
