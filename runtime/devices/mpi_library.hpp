// The few calls of MPI that we make, from whichever library is installed. Open MPI and MPICH each
// keep a stable binary interface, so one build serves both and needs no header of either.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace overspill::devices {

struct MpiLibrary {
  enum class Family : std::uint8_t { open_mpi, mpich };
  /// A pointer in Open MPI and an int in MPICH. Either travels in one register.
  using Handle = std::intptr_t;
  using Status = std::array<std::int64_t, 8>;  ///< Larger than either's.

  /// Throws std::runtime_error, with the remedy, if it is not installed.
  explicit MpiLibrary(Family family);

  std::string version;
  Handle world = 0;
  Handle bytes = 0;
  Handle floats = 0;
  Handle sum = 0;
  int any_source = 0;

  int (*init_thread)(int*, char***, int, int*) = nullptr;
  int (*finalize)() = nullptr;
  int (*comm_rank)(Handle, int*) = nullptr;
  int (*comm_size)(Handle, int*) = nullptr;
  int (*iallreduce)(const void*, void*, int, Handle, Handle, Handle, Handle*) = nullptr;
  int (*iallgather)(const void*, int, Handle, void*, int, Handle, Handle, Handle*) = nullptr;
  int (*isend)(const void*, int, Handle, int, int, Handle, Handle*) = nullptr;
  int (*iprobe)(int, int, Handle, int*, Status*) = nullptr;
  int (*recv)(void*, int, Handle, int, int, Handle, Status*) = nullptr;
  int (*test)(Handle*, int*, Status*) = nullptr;
};

/// What started this process, by the variables that launchers set.
struct MpiLaunch {
  MpiLibrary::Family family;
  int ranks;
};
/// Nothing unless it is one of several ranks.
std::optional<MpiLaunch> find_mpi_launch();

/// The first on the path, or empty.
std::filesystem::path find_mpirun();

}  // namespace overspill::devices
