#include "io/sampling.hpp"

#include <algorithm>
#include <numeric>

#include "support/checks.hpp"

using namespace overspill::io;
using namespace overspill::test;

TEST_CASE("each epoch is a new permutation, and a step's batch follows from the seed") {
  BatchOrder order(50, 8, false, 1);
  REQUIRE(order.steps_per_epoch() == 7);
  std::vector<std::vector<std::int64_t>> epochs(2);
  for (int step = 0; step < 14; ++step) {
    for (const std::int64_t index : order.batch(step)) epochs[step / 7].push_back(index);
  }
  std::vector<std::int64_t> all(50);
  std::iota(all.begin(), all.end(), 0);
  for (const auto& epoch : epochs) {
    CHECK(std::is_permutation(epoch.begin(), epoch.end(), all.begin(), all.end()));
  }
  CHECK(epochs[0] != epochs[1]);
  CHECK(BatchOrder(50, 8, false, 1).batch(9) == order.batch(9));
  CHECK(BatchOrder(50, 8, true, 1).steps_per_epoch() == 6);
  check_refused([] { BatchOrder(5, 8, true, 1); }, {"5 samples", "batch of 8"});
}

TEST_CASE("augmentation moves whole points with their labels, and only their positions") {
  Floats values;
  std::vector<std::int32_t> labels(40);
  std::iota(labels.begin(), labels.end(), 0);
  for (const std::int32_t label : labels) values.insert(values.end(), 4, static_cast<float>(label));
  Random random(3);
  const Cloud cloud{values, 4, labels};
  scale_and_shift(cloud, random);
  for (int axis = 0; axis < 3; ++axis) {
    const float scale = values[4 + axis] - values[axis];
    CHECK((scale >= 2.0F / 3 && scale <= 1.5F && scale != 1));
    CHECK(std::abs(values[axis]) <= 0.2F);
  }
  const Floats before = values;
  shuffle_points(cloud, random);
  CHECK_FALSE(std::is_sorted(labels.begin(), labels.end()));
  for (std::size_t point = 0; point < labels.size(); ++point) {
    CHECK(values[4 * point + 3] == labels[point]);
    CHECK(values[4 * point] == before[std::size_t{4} * labels[point]]);
  }
}
