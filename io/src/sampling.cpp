#include "io/sampling.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

namespace overspill::io {

BatchOrder::BatchOrder(std::int64_t samples, std::int64_t batch_size, bool drop_last,
                       std::optional<std::uint64_t> seed)
    : batch_size_(batch_size),
      steps_per_epoch_((samples + (drop_last ? 0 : batch_size - 1)) / batch_size),
      seed_(seed),
      order_(samples) {
  if (steps_per_epoch_ == 0) {
    throw std::invalid_argument(std::to_string(samples) + " samples do not fill a batch of " +
                                std::to_string(batch_size));
  }
}

std::vector<std::int64_t> BatchOrder::batch(std::int64_t step) {
  if (epoch_ != step / steps_per_epoch_) {
    epoch_ = step / steps_per_epoch_;
    std::iota(order_.begin(), order_.end(), 0);
    if (seed_) {
      Random random(*seed_ + epoch_);
      for (std::size_t i = order_.size(); i > 1; --i)
        std::swap(order_[i - 1], order_[random.below(i)]);
    }
  }
  const auto first = order_.begin() + step % steps_per_epoch_ * batch_size_;
  return {first, first + std::min<std::int64_t>(batch_size_, order_.end() - first)};
}

void scale_and_shift(const Cloud& cloud, Random& random) {
  for (std::int64_t axis = 0; axis < std::min<std::int64_t>(cloud.channels, 3); ++axis) {
    const float scale = random.between(2.0F / 3, 3.0F / 2);
    const float shift = random.between(-0.2F, 0.2F);
    for (std::size_t i = axis; i < cloud.values.size(); i += cloud.channels) {
      cloud.values[i] = cloud.values[i] * scale + shift;
    }
  }
}

void shuffle_points(const Cloud& cloud, Random& random) {
  const auto point = [&](std::size_t index) { return &cloud.values[index * cloud.channels]; };
  for (std::size_t i = cloud.values.size() / cloud.channels; i-- > 1;) {
    const std::size_t other = random.below(i + 1);
    if (other == i) continue;
    std::swap_ranges(point(i), point(i) + cloud.channels, point(other));
    if (cloud.labels.size() > 1) std::swap(cloud.labels[i], cloud.labels[other]);
  }
}

}  // namespace overspill::io
