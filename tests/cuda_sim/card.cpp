#include "cuda_sim/card.hpp"

#include <cstdlib>

#include "cuda_sim/streams.hpp"
#include "devices/cuda_module.hpp"

extern "C" const overspill::devices::CudaModule* overspill_cuda_module();

namespace overspill {

/// Takes the place of the runtime's own, which would look for a driver and the real module.
const devices::CudaModule& devices::load_cuda_module() { return *overspill_cuda_module(); }

namespace sim {
namespace {

Card default_card() {
  const char* seed = std::getenv("OVERSPILL_SIM_SEED");
  const char* count = std::getenv("OVERSPILL_SIM_CARDS");
  return {.seed = seed != nullptr ? static_cast<unsigned>(std::strtoul(seed, nullptr, 10)) : 0,
          .count = count != nullptr ? std::atoi(count) : 1};
}

Card& slot() {
  static Card inserted = default_card();
  return inserted;
}

void insert(const Card& inserted) {
  slot() = inserted;
  log() = {};
  reset_streams();
}

}  // namespace

const Card& card() { return slot(); }

Log& log() {
  static Log events;
  return events;
}

InsertedCard::InsertedCard(const Card& card) { insert(card); }
InsertedCard::~InsertedCard() { insert(default_card()); }

}  // namespace sim
}  // namespace overspill
