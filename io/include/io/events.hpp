// The records of a TensorBoard event file, as bytes.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace overspill::io {

/// What a file begins with. It tells TensorBoard to forget what earlier files hold from `step` on.
std::string opening_events(std::int64_t step);

std::string scalar_event(std::int64_t step,
                         const std::vector<std::pair<std::string, double>>& values);

}  // namespace overspill::io
