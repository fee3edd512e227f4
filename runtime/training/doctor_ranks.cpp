#include "training/doctor_ranks.hpp"

#include <fmt/format.h>

#include <cstring>

#include "devices/mpi_library.hpp"
#include "devices/selection.hpp"

namespace overspill::training {
namespace {

void add_problem(Json& diagnosis, const std::string& problem, const std::string& remedy) {
  diagnosis["problems"].push_back({{"problem", problem}, {"remedy", remedy}});
}

Json installed_mpi_version() {
  using Family = devices::MpiLibrary::Family;
  const auto launch = devices::find_mpi_launch();
  for (const Family family : {Family::open_mpi, Family::mpich}) {
    try {
      if (!launch || launch->family == family) return devices::MpiLibrary(family).version;
    } catch (const std::runtime_error&) {
      continue;  // Both are optional.
    }
  }
  return {};
}

bool sums_rightly(devices::Device& device, const devices::Team& team) {
  using devices::Stream;
  constexpr std::size_t kResultAt = 256;
  const devices::Arenas arenas = device.allocate(2 * kResultAt, sizeof(float));
  auto value = static_cast<float>(team.rank() + 1);
  std::memcpy(arenas.host, &value, sizeof value);
  device.copy(Stream::upload, 0, 0, sizeof value);
  device.synchronize();
  device.exchange({true, arenas.device, arenas.device + kResultAt, sizeof value});
  device.synchronize();
  device.copy(Stream::download, kResultAt, 0, sizeof value);
  device.synchronize();
  std::memcpy(&value, arenas.host, sizeof value);
  return 2 * value == static_cast<float>(team.size() * (team.size() + 1));
}

}  // namespace

void examine_mpi(Json& diagnosis) {
  constexpr std::size_t kLeastShared = std::size_t{256} << 20U;  // Docker gives 64 MiB.
  diagnosis["mpi"] = {{"version", installed_mpi_version()}, {"all_reduce", {}}};
  std::error_code absent;
  const std::size_t shared = std::filesystem::space("/dev/shm", absent).available;
  diagnosis["shared_memory_bytes"] = absent ? 0 : shared;
  if (diagnosis["cards"].size() < 2 && !devices::find_mpi_launch()) return;
  if (diagnosis["mpi"]["version"].is_null()) {
    add_problem(diagnosis, "MPI is not installed, so the command trains on one card at a time",
                "apt-get install openmpi-bin, or conda install openmpi; torchrun needs neither");
  }
  if (diagnosis["shared_memory_bytes"] < kLeastShared) {
    add_problem(diagnosis,
                fmt::format("only {} of shared memory is free in /dev/shm, through which the ranks "
                            "of one machine exchange",
                            format_bytes(diagnosis["shared_memory_bytes"])),
                "start the container with --shm-size=1g or --ipc=host");
  }
}

void examine_team(const TrainerOptions& options, Json& diagnosis) {
  devices::Team& team = *options.ranks->team;
  const std::vector<std::string> builds = team.gather_lists(fmt::format(
      "Overspill " OVERSPILL_VERSION " with {}", diagnosis["mpi"]["version"].get<std::string>()));
  for (std::size_t rank = 1; rank < builds.size(); ++rank) {
    if (builds[rank] == builds[0]) continue;
    add_problem(diagnosis,
                fmt::format("rank {} has {}, but rank 0 {}", rank, builds[rank], builds[0]),
                "install the same versions on every machine");
  }
  bool works = false;
  try {
    const auto device = devices::select_device(options, devices::Purpose::train).device;
    for (const std::string& place : team.gather_lists(
             fmt::format("{} of {}", device->description().name, team.neighbours().machine)))
      diagnosis["ranks"].push_back(place);
    works = !team.any(!sums_rightly(*device, team));
    if (!works) add_problem(diagnosis, "an all-reduce gave a wrong sum", "try NCCL_P2P_DISABLE=1");
  } catch (const std::invalid_argument& refusal) {  // All ranks get these alike.
    const std::string message = refusal.what();
    const std::size_t end = message.find("; ");
    if (end == std::string::npos ||
        dynamic_cast<const devices::FromOtherRank*>(&refusal) != nullptr)
      throw;
    add_problem(diagnosis, message.substr(0, end), message.substr(end + 2));
  }
  diagnosis["mpi"]["all_reduce"] = works;
  if (!works) diagnosis["ok"] = false;
}

}  // namespace overspill::training
