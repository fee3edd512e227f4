// Signals in, and text out.
#pragma once

#include <string>
#include <vector>

namespace overspill::cli {

/// From now on, the first signal to stop is only noted. A second one ends the process.
void catch_signals();
/// From now on, a file size limit fails as a full disk does, and a closed pipe costs only its text.
void survive_failed_writes();
/// The first signal's number, or zero.
int caught_signal();

/// On stderr.
void tell(const std::vector<std::string>& notes);
/// On stdout. Throws if that fails.
void print(const std::string& result);

}  // namespace overspill::cli
