#pragma once

#include "operators/fusable.hpp"

namespace overspill::operators {

/// The slots of a reverse index, over which gradients gather.
struct Incoming {
  SlotId starts;
  SlotId edges;
};

Incoming emit_reverse_index(Tape& tape, SlotId neighbours, const kernels::EdgeShape& shape);

}  // namespace overspill::operators
