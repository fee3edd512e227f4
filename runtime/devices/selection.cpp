#include "devices/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>
#include <stdexcept>

#include "devices/cpu_device.hpp"
#include "devices/cuda_module.hpp"

namespace overspill::devices {
namespace {

constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

/// The number after the word `key` in a file, or its first number if `key` is empty.
std::optional<std::size_t> read_figure(const std::string& path, const std::string& key = {}) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  std::size_t figure = 0;
  return file >> figure ? std::optional(figure) : std::nullopt;
}

/// The least room in this process's control group (version 2) and those above it.
std::size_t control_group_room() {
  std::ifstream groups("/proc/self/cgroup");
  std::string line;
  while (std::getline(groups, line) && !line.starts_with("0::")) {
  }
  std::size_t room = kUnlimited;
  std::filesystem::path group = line.starts_with("0::") ? line.substr(3) : "/";
  for (;; group = group.parent_path()) {
    const std::string files = "/sys/fs/cgroup" + group.string() + "/memory.";
    if (const auto limit = read_figure(files + "max")) {
      // Cached files count as used, but give way.
      room = std::min(room,
                      *limit - std::min(*limit, read_figure(files + "stat", "anon").value_or(0)));
    }
    if (!group.has_relative_path()) return room;
  }
}

std::size_t usable_host_bytes() {
  constexpr std::size_t kHostReserve = std::size_t{1} << 30U;
  const std::size_t available = available_host_bytes();
  return available - std::min(kHostReserve, available / 4);
}

int planned_neighbours(const TrainerOptions& options) {
  return options.ranks ? std::min(options.ranks->count, kCardsPerMachine) : 1;
}

/// Unless a card is named, the ranks of a machine take its cards in order. A job scheduler may show
/// each just one.
int card_for(const CudaModule& module, const std::string& name, Team* team) {
  if (team == nullptr || name.starts_with("cuda:")) return card_index(name);
  return team->neighbours().place % std::max(module.card_count(), 1);
}

void open_device(Selection& selection, const TrainerOptions& options, Purpose purpose, Team* team) {
  if (options.device != "cpu") {
    card_index(options.device);
    selection.is_cuda = true;
    try {
      const CudaModule& module = load_cuda_module();
      selection.device.reset(
          module.open(card_for(module, options.device, team),
                      {options.precision == Precision::tf32, options.deterministic}));
      return;
    } catch (const std::runtime_error& failure) {
      if (options.device == "auto") {
        selection.notes.push_back(fmt::format("using the CPU, because {}", failure.what()));
      } else if (purpose == Purpose::plan) {
        return;
      } else {
        throw std::runtime_error(fmt::format("cannot use {}: {}", options.device, failure.what()));
      }
    }
  }
  selection.is_cuda = false;
  selection.device = open_cpu(options.link_bandwidth);
}

/// NCCL may hang if two ranks share a card, and cannot reach a CPU.
void require_devices_apart(const Description& own, Team& team) {
  const std::vector<std::string> places =
      team.gather_lists(own.card ? team.neighbours().machine + "/" + own.identity : "");
  for (auto place = places.begin(); place != places.end(); ++place) {
    const auto rank = place - places.begin();
    if (place->empty() != places[0].empty()) {
      throw std::invalid_argument(fmt::format(
          "rank {} is on the CPU and rank {} on a card; give each a card, or all --device cpu",
          place->empty() ? rank : 0, place->empty() ? 0 : rank));
    }
    const auto first = std::find(places.begin(), place, *place);
    if (place->empty() || first == place) continue;
    throw std::invalid_argument(fmt::format(
        "ranks {} and {} are on the same card of {}; start one rank for each card, and let "
        "--device be cuda or a list such as cuda:0,1",
        first - places.begin(), rank, place->substr(0, place->find('/'))));
  }
}

}  // namespace

int card_index(const std::string& name) {
  constexpr std::string_view kPrefix = "cuda:";
  int index = 0;
  if (name == "auto" || name == "cuda") return index;
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kPrefix.size(), end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end && index >= 0) return index;
  }
  throw std::invalid_argument(
      fmt::format("there is no device '{}'; choose auto, cpu, cuda or cuda:N", name));
}

std::size_t available_host_bytes() {
  const auto kibibytes = read_figure("/proc/meminfo", "MemAvailable:");
  return std::min(kibibytes ? *kibibytes * 1024 : kUnlimited, control_group_room());
}

void require_host_room(const Device& device, std::size_t device_bytes, std::size_t host_bytes) {
  const bool shares_host = !device.free_bytes();
  const std::size_t needed = host_bytes + (shares_host ? device_bytes : 0);
  const std::size_t available = available_host_bytes();
  if (needed > available) {
    throw std::runtime_error(fmt::format(
        "the plan takes {} of this machine's memory, but only {} is free; lower the budgets",
        format_bytes(needed), format_bytes(available)));
  }
}

Selection select_absent_card(const TrainerOptions& options, std::size_t card_bytes) {
  constexpr std::size_t kDriverBytes = std::size_t{768} << 20U;
  Selection selection{
      .is_cuda = true,
      .device_budget =
          options.device_memory.value_or(card_bytes - std::min(kDriverBytes, card_bytes / 4)),
      .host_budget =
          options.host_memory.value_or(usable_host_bytes() / planned_neighbours(options)),
      .budget_is_all_there_is = !options.device_memory};
  if (selection.device_budget > card_bytes) {
    selection.notes.push_back(
        fmt::format("that card has only {}, less than the budget", format_bytes(card_bytes)));
  }
  return selection;
}

Selection select_device(const TrainerOptions& options, Purpose purpose) {
  Selection selection;
  Team* team = options.ranks && purpose == Purpose::train ? options.ranks->team.get() : nullptr;
  const int neighbours = team != nullptr ? team->neighbours().count : planned_neighbours(options);
  open_device(selection, options, purpose, team);
  if (team != nullptr) {
    const Description& own = selection.device->description();
    if (team->joined.try_emplace(own.name).second) require_devices_apart(own, *team);
    selection.device->join(options.ranks->team);
  }
  selection.budget_is_all_there_is = !options.device_memory;

  const std::size_t host_room = usable_host_bytes() / neighbours;
  if (!selection.is_cuda) {
    // Both arenas come out of the same memory.
    const std::size_t device_share =
        host_room - std::min(options.host_memory.value_or(kUnlimited), host_room / 3);
    selection.device_budget = options.device_memory.value_or(device_share);
    selection.host_budget =
        options.host_memory.value_or(host_room - std::min(selection.device_budget, device_share));
    return selection;
  }

  const std::size_t free = selection.device ? selection.device->free_bytes().value() : kUnlimited;
  const std::size_t card_room = free - std::min(free, kExpectedKernelBytes);
  selection.device_budget = options.device_memory.value_or(card_room);
  selection.host_budget = options.host_memory.value_or(host_room);
  if (purpose == Purpose::train && selection.device_budget > card_room) {
    selection.device_budget = card_room;
    selection.budget_is_all_there_is = true;
    selection.notes.push_back(fmt::format("the card has only {} to spare, so that is the budget",
                                          format_bytes(card_room)));
  }
  return selection;
}

}  // namespace overspill::devices
