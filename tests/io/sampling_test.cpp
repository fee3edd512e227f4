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

TEST_CASE("images are cropped and mirrored, alike in all of a clip's frames") {
  for (const std::int64_t side : {16, 80}) {
    int mirrored = 0;
    int moved = 0;
    for (unsigned seed = 0; seed < 40; ++seed) {
      std::vector<float> clip(2 * side * side * 2);
      for (std::size_t i = 0; i < clip.size(); ++i)
        clip[i] = static_cast<float>(1 + (i % 2 == 0 ? i / 2 : i / 2 / side) % side);
      Random random(seed);
      crop_and_flip({clip, side, side, 2}, random);
      CHECK(
          std::equal(clip.begin(), clip.begin() + 2 * side * side, clip.begin() + 2 * side * side));
      // Channel 0 holds the column that a pixel came from, and channel 1 its row.
      const float* centre = &clip[(side / 2 * side + side / 2) * 2];
      const float across = centre[2] - centre[0];
      const float down = centre[2 * side + 1] - centre[1];
      for (const float step : {std::abs(across), down})
        CHECK((step > (side == 16 ? 0.999F : 0.57F) && step < 1.001F));
      mirrored += across < 0 ? 1 : 0;
      moved += std::abs(centre[1] - 1 - static_cast<float>(side) / 2) > 0.5F ? 1 : 0;
    }
    CHECK((mirrored > 10 && mirrored < 30));
    CHECK(moved > 20);
  }
}
