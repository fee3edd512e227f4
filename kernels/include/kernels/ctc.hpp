#pragma once

#include "kernels/lookup.hpp"

namespace overspill::kernels {

/// Connectionist temporal classification (Graves et al., 2006): each sequence's loss, and its
/// gradient. As in PyTorch, that is the one by the logits, which log-softmax passes on unchanged.
struct Ctc {
  const float* log_probabilities;  ///< [sequences, steps, classes]
  /// [sequences, 2 + steps]: the steps that count, the target's length, and its labels.
  const float* targets;
  float* losses;
  float* gradient;
  float* scratch;
  Index sequences;
  Index steps;
  Index classes;
  Index blank;

  /// For one sequence: the forward variables of every step, and one step's backward ones.
  OVERSPILL_SHARED static Index scratch_floats(Index length) {
    return (length + 1) * (2 * length + 1);
  }

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {sequences, 1, 64 * steps * (classes + 8)}; }
  template <class L>
  OVERSPILL_SHARED void at(Index sequence, Index /*column*/) const {
    const float* target = targets + sequence * (2 + steps);
    const Index used = greater(index_within(target[0], steps + 1, steps), 1);
    // A state is a label or one of the blanks around it.
    const Index states = 2 * index_within(target[1], steps + 1, 0) + 1;
    const auto symbol = [&](Index s) {
      return s % 2 == 0 ? blank : index_within(target[2 + s / 2], classes, blank);
    };
    const auto skips_to = [&](Index s) {
      return s >= 2 && s < states && symbol(s) != symbol(s - 2);
    };
    const float* emitted = log_probabilities + sequence * steps * classes;
    float* forward = scratch + sequence * scratch_floats(steps);
    for (Index t = 0; t < used; ++t) {
      for (Index s = 0; s < states; ++s) {
        float* cell = forward + t * states + s;
        float before = s < 2 ? 0 : -INFINITY;
        if (t > 0) {
          before = log_sum(cell[-states], s > 0 ? cell[-states - 1] : -INFINITY,
                           skips_to(s) ? cell[-states - 2] : -INFINITY);
        }
        *cell = before + emitted[t * classes + symbol(s)];
      }
    }
    float* backward = forward + used * states;  // Of the steps after the current one.
    const float total = log_sum(backward[-1], states > 1 ? backward[-2] : -INFINITY, -INFINITY);
    losses[sequence] = -total;

    float* slopes = gradient + sequence * steps * classes;
    for (Index i = 0; i < steps * classes; ++i)
      slopes[i] = i < used * classes ? expf(emitted[i]) : 0;
    for (Index s = 0; s < states; ++s) backward[s] = s >= states - 2 ? 0 : -INFINITY;
    for (Index t = used - 1; t >= 0; --t) {
      for (Index s = 0; s < states; ++s) {
        slopes[t * classes + symbol(s)] -= expf(forward[t * states + s] + backward[s] - total);
        backward[s] += emitted[t * classes + symbol(s)];
      }
      for (Index s = 0; s < states; ++s) {
        backward[s] = log_sum(backward[s], s + 1 < states ? backward[s + 1] : -INFINITY,
                              skips_to(s + 2) ? backward[s + 2] : -INFINITY);
      }
    }
  }

  OVERSPILL_SHARED static float log_sum(float a, float b, float c) {
    float top = a > b ? a : b;
    top = top > c ? top : c;
    if (top == -INFINITY) top = 0;
    return top + logf(expf(a - top) + expf(b - top) + expf(c - top));
  }
};

}  // namespace overspill::kernels
