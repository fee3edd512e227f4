// Signals in, and text out.
#pragma once

#include <string>
#include <vector>

namespace overspill::cli {

/// From now on, the first signal to stop is only noted. A second one ends the process.
void catch_signals();
/// Its number, or zero.
int caught_signal();

/// On stderr.
void tell(const std::vector<std::string>& notes);
/// On stdout. Throws if that fails.
void print(const std::string& result);

}  // namespace overspill::cli
