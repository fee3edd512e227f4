#include "cuda_sim/card.hpp"

#include <cstdlib>

#include "cuda_sim/streams.hpp"
#include "devices/cuda_module.hpp"

extern "C" overspill::devices::Device* overspill_open_cuda(int index, bool allow_tf32);

namespace overspill {

/// Takes the place of the runtime's own, which would look for a driver and the real module.
devices::OpenCuda devices::load_cuda_module() { return overspill_open_cuda; }

namespace sim {
namespace {

Card default_card() {
  const char* seed = std::getenv("OVERSPILL_SIM_SEED");
  return {.seed = seed != nullptr ? static_cast<unsigned>(std::strtoul(seed, nullptr, 10)) : 0};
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
