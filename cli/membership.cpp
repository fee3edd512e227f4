#include "membership.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "console.hpp"
#include "launcher.hpp"
#include "training/shares.hpp"

namespace overspill::cli {

void Membership::join(const devices::MpiLaunch& launch, Arguments& arguments) {
  timeout_seconds_ = arguments.rank_timeout_seconds;
  team_ = devices::MpiTeam::start(launch, timeout_seconds_);
  if (team_->rank() > 0) std::cerr.setstate(std::ios::failbit);
  TrainerOptions& options = arguments.config.trainer;
  options.ranks = std::make_shared<Ranks>(Ranks{team_->size(), team_});
  const devices::Team::Neighbours& here = team_->neighbours();
  const std::vector<std::string> listed = listed_devices(options.device);
  if (listed.size() == 1) return;
  if (std::ssize(listed) != here.count) {
    throw std::invalid_argument(fmt::format("--device: it lists {} devices, but {} has {} ranks",
                                            listed.size(), here.machine, here.count));
  }
  std::erase_if(arguments.config.flags,
                [](const std::string& flag) { return flag_name(flag) == "--device"; });
  arguments.config.set("--device=" + listed[here.place]);
}

void Membership::finish() {
  if (team_) team_->finish();
}

std::string Membership::fail(const std::exception& failure, const std::string& message,
                             bool is_bad_input) {
  if (!team_) return message;
  const auto* known = dynamic_cast<const devices::FromOtherRank*>(&failure);
  if (known == nullptr) team_->announce_failure(message, is_bad_input);
  if (team_->rank() == (known != nullptr ? known->speaker : 0)) return message;
  team_->linger(timeout_seconds_);
  return known != nullptr ? message : fmt::format("rank {}: {}", team_->rank(), message);
}

bool agrees_to_stop(const RunConfig& config) {
  devices::Team* team = team_of(config.trainer);
  const int signal =
      team != nullptr ? std::ranges::max(team->gather(caught_signal())) : caught_signal();
  if (signal != 0) note_signal(signal);
  return signal != 0;
}

}  // namespace overspill::cli
