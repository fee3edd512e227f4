#include "cuda_sim/traffic.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <unordered_set>

namespace overspill::sim {
namespace {

constexpr std::size_t kSector = 32;
constexpr std::uint64_t kWarp = 32;

}  // namespace

void BlockTraffic::access(unsigned thread, const void* instruction, const void* address,
                          std::size_t bytes, bool is_write) {
  Instruction& own =
      instructions_.try_emplace(instruction, Instruction{instructions_.size(), {}}).first->second;
  if (own.runs.size() <= thread) own.runs.resize(thread + 1);
  const std::uint64_t request = own.number << 40U | thread / kWarp << 32U | own.runs[thread]++;
  for (auto at = reinterpret_cast<std::uintptr_t>(address); bytes > 0;) {
    const std::size_t count = std::min(bytes, kSector - at % kSector);
    touches_.push_back({request, at / kSector * 2 + (is_write ? 1 : 0),
                        ~std::uint32_t{0} >> (kSector - count) << (at % kSector)});
    at += count;
    bytes -= count;
  }
}

void BlockTraffic::move_to(Traffic& traffic, double weight) {
  const auto place = [](const Touch& touch) { return std::tie(touch.request, touch.sector); };
  std::sort(touches_.begin(), touches_.end(),
            [&](const Touch& a, const Touch& b) { return place(a) < place(b); });
  std::unordered_set<std::uintptr_t> sectors;
  for (auto touch = touches_.begin(); touch != touches_.end();) {
    const Touch& first = *touch;
    std::uint32_t used = 0;
    for (; touch != touches_.end() && place(*touch) == place(first); ++touch) used |= touch->bytes;
    traffic.used_bytes += weight * std::popcount(used);
    traffic.sector_bytes += weight * kSector;
    if (sectors.insert(first.sector).second) traffic.moved_bytes += weight * kSector;
  }
  touches_.clear();
  instructions_.clear();
}

}  // namespace overspill::sim
