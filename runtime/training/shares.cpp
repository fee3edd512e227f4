#include "training/shares.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace overspill::training {

using ir::Index;

Shares::Shares(const TrainerOptions& options)
    : batch_(options.batch_size), group_(options.batch_norm_group) {
  if (!options.ranks || !options.ranks->split_batch) return;
  count_ = options.ranks->count;
  own_ = options.ranks->own();
  if (batch_ >= count_) return;
  throw std::invalid_argument(fmt::format(
      "a batch of {} cannot be shared among {} ranks; the batch size is that of all together",
      batch_, count_));
}

kernels::Range Shares::of(Index samples, int rank) const {
  const Index group = std::max<Index>(group_.value_or(1), 1);
  const Index unit = kernels::ceil_div(batch_, group) >= count_ ? group : 1;
  const Index units = kernels::ceil_div(batch_, unit);
  const auto start = [&](Index place) {
    return std::min((place * (units / count_) + std::min(place, units % count_)) * unit, samples);
  };
  return {start(rank), start(rank + 1)};
}

bool Shares::leave_one_alone(Index samples) const {
  if (!group_) return samples == 1;
  for (int rank = 0; rank < count_; ++rank) {
    if (of(samples, rank).size() % *group_ == 1) return true;
  }
  return false;
}

TrainerOptions Shares::own(TrainerOptions options) const {
  if (count_ == 1) return options;
  options.batch_size = of(batch_).size();
  const Index last = of(options.last_batch_size.value_or(0)).size();
  options.last_batch_size = last > 0 ? std::optional(last) : std::nullopt;
  return options;
}

}  // namespace overspill::training
