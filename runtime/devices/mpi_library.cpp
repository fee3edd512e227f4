#include "devices/mpi_library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace overspill::devices {
namespace {

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : 0;
}

/// The one beside mpirun comes first, since a conda environment's is on no library path.
void* open_mpi_library(const std::vector<const char*>& names) {
  for (const std::filesystem::path& folder :
       {find_mpirun().parent_path().parent_path() / "lib", std::filesystem::path()}) {
    for (const char* name : names) {
      if (!folder.empty() && folder.is_relative()) continue;
      // Open MPI's plug-ins look for its symbols globally.
      if (void* library = dlopen((folder / name).c_str(), RTLD_NOW | RTLD_GLOBAL)) return library;
    }
  }
  throw std::runtime_error(
      fmt::format("MPI is not installed ({} was not found); install Open MPI or MPICH, as with "
                  "apt-get install openmpi-bin",
                  names.front()));
}

}  // namespace

MpiLibrary::MpiLibrary(Family family) {
  const bool is_open_mpi = family == Family::open_mpi;
  void* library = open_mpi_library(is_open_mpi ? std::vector{"libmpi.so.40"}
                                               : std::vector{"libmpi.so.12", "libmpich.so.12"});
  const auto find = [&]<class Target>(const char* name, Target& target) {
    void* symbol = dlsym(library, name);
    if (symbol == nullptr)
      throw std::runtime_error(
          fmt::format("the MPI library lacks {}; install MPI 3 or later", name));
    target = reinterpret_cast<Target>(symbol);
  };
  find("MPI_Init_thread", init_thread);
  find("MPI_Finalize", finalize);
  find("MPI_Comm_rank", comm_rank);
  find("MPI_Comm_size", comm_size);
  find("MPI_Iallreduce", iallreduce);
  find("MPI_Iallgather", iallgather);
  find("MPI_Isend", isend);
  find("MPI_Iprobe", iprobe);
  find("MPI_Recv", recv);
  find("MPI_Test", test);
  if (is_open_mpi) {
    find("ompi_mpi_comm_world", world);
    find("ompi_mpi_byte", bytes);
    find("ompi_mpi_float", floats);
    find("ompi_mpi_op_sum", sum);
    any_source = -1;
  } else {
    world = 0x44000000;
    bytes = 0x4c00010d;
    floats = 0x4c00040a;
    sum = 0x58000003;
    any_source = -2;
  }
  int (*get_version)(char*, int*) = nullptr;
  find("MPI_Get_library_version", get_version);
  std::string text(8192, 0);  // MPICH's limit, which is the larger.
  int length = 0;
  get_version(text.data(), &length);
  std::istringstream words(text.substr(0, text.find_first_of({',', '\n', 0})));
  for (std::string word; words >> word;) version += (version.empty() ? "" : " ") + word;
}

std::optional<MpiLaunch> find_mpi_launch() {
  using Family = MpiLibrary::Family;
  const int by_slurm = std::getenv("PMIX_RANK") != nullptr ? number_in("SLURM_STEP_NUM_TASKS") : 0;
  for (const MpiLaunch launch :
       {MpiLaunch{Family::open_mpi, number_in("OMPI_COMM_WORLD_SIZE")},
        MpiLaunch{Family::mpich, number_in("PMI_SIZE")}, MpiLaunch{Family::open_mpi, by_slurm}}) {
    if (launch.ranks > 0) return launch.ranks > 1 ? std::optional(launch) : std::nullopt;
  }
  return std::nullopt;
}

std::filesystem::path find_mpirun() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path program = std::filesystem::path(folder) / "mpirun";
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return {};
}

}  // namespace overspill::devices
