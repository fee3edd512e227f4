#pragma once

#include <string>

namespace overspill::training {

/// Trains a tiny model on a device, in core and out of it. Throws std::runtime_error, saying what
/// went wrong, unless it learns, gives the same bits both ways and agrees with the CPU.
void self_test(const std::string& device);

}  // namespace overspill::training
