#include "devices/team.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace overspill::devices {

bool Team::any(bool own) { return std::ranges::count(gather(static_cast<char>(own)), 1) > 0; }

const Team::Neighbours& Team::neighbours() {
  if (!neighbours_.machine.empty()) return neighbours_;
  std::array<char, 256> own{};
  gethostname(own.data(), own.size() - 1);
  const auto names = gather(own);
  return neighbours_ = {static_cast<int>(std::count(names.begin(), names.begin() + rank_, own)),
                        static_cast<int>(std::ranges::count(names, own)),
                        own[0] != 0 ? own.data() : "this machine"};
}

}  // namespace overspill::devices
