// Starts this program several times on this machine, through mpirun.
#pragma once

#include <string>
#include <vector>

namespace overspill::cli {

/// "cuda:0,1" is "cuda:0" and "cuda:1", and "cpu,cpu" is two CPUs. Any other name stands alone.
/// Throws std::invalid_argument if a card is named twice.
std::vector<std::string> listed_devices(const std::string& list);

/// Runs the command `words` once for each device, and returns the exit status. A signal to stop
/// reaches the ranks as one that lets them save.
int launch_ranks(const std::vector<std::string>& devices, const std::vector<std::string>& words);

/// What the command prints on two CPU ranks, on stdout and stderr. Empty without mpirun.
std::string output_of_two_ranks(const std::vector<std::string>& words);

}  // namespace overspill::cli
