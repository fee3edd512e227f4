#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/device.hpp"
#include "overspill/plan.hpp"

namespace overspill::devices {

/// The device that a trainer's options ask for, and the budgets that follow on this machine.
struct Selection {
  std::unique_ptr<Device> device;  ///< Null only when planning for a card that is not here.
  bool is_cuda = false;
  std::size_t device_budget = 0;
  std::size_t host_budget = 0;
  bool budget_is_all_there_is = false;  ///< The device budget is what is free, not what was asked.
  std::vector<std::string> notes;
};

/// What a plan for several ranks takes a machine to hold.
inline constexpr int kCardsPerMachine = 4;

enum class Purpose : std::uint8_t {
  train,
  plan,  ///< Budgets are taken as given, and a card may be absent.
};

/// The card that "auto", "cuda" or "cuda:N" means. Throws std::invalid_argument for any other name.
int card_index(const std::string& name);

/// For training with ranks, the device joins their team, and the default budgets are its share of
/// the host.
Selection select_device(const TrainerOptions& options, Purpose purpose);

/// For a card that is only described. Its budget defaults to its memory, less what a driver takes.
Selection select_absent_card(const TrainerOptions& options, std::size_t card_bytes);

/// What this process can still take without swapping, within its control group's limit.
std::size_t available_host_bytes();

/// Throws std::runtime_error unless arenas of these sizes fit in that. The system would promise the
/// memory, and kill the process later.
void require_host_room(const Device& device, std::size_t device_bytes, std::size_t host_bytes);

}  // namespace overspill::devices
