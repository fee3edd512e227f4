// Hands its inputs to the plan's caller, and takes its outputs back, for all tiles at once. The
// executor does that, so there is no kernel.
#include "ops/shared.hpp"

namespace overspill::ops {

Operators yield_ops() {
  return {{"yield", +[](const Launch& /*unused*/) {}}};
}

}  // namespace overspill::ops
