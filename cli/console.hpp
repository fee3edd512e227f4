// Signals in, and text out.
#pragma once

#include <string>
#include <vector>

namespace overspill::cli {

/// From now on, the first signal to stop is only noted. A second one ends the process. A closed
/// pipe costs only its text.
void catch_signals();
/// From now on, a file size limit fails as a full disk does.
void survive_size_limits();
/// The first signal's number, or zero.
int caught_signal();
/// As if this process had caught it, as another rank has.
void note_signal(int number);

/// On stderr.
void tell(const std::vector<std::string>& notes);
/// On stdout. Throws if that fails.
void print(const std::string& result);

}  // namespace overspill::cli
