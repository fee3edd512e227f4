// Matrices that a kernel reads a group of rows at a time, whether they are stored or not.
// `read<L>(index, group, channels, channel)` opens the `index`-th `group` rows.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct DenseRows {
  Reals x;

  [[nodiscard]] Reals stored() const { return x; }

  template <class L>
  struct Reader {
    Reals first;
    Index stride;

    OVERSPILL_SHARED typename L::Float operator[](Index row) const {
      return L::load(first + row * stride);
    }
  };

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Reader<L> read(Index index, Index group, Index channels,
                                                Index channel) const {
    return {x + index * group * channels + channel, channels};
  }
};

/// A linear layer on [x_j - x_i, x_i], for each edge from a point i to its neighbour j. That is
/// U[j] + V[i], where U = W1 x and V = (W2 - W1) x. A group is the k edges of one point.
struct EdgeRows {
  const float* terms;  ///< [clouds * points, 2, channels]: U, then V.
  const std::int32_t* neighbours;
  Index points;
  Index first = 0;  ///< In a slab of one cloud, the point whose neighbours come first.

  [[nodiscard]] static Reals stored() { return {}; }

  template <class L>
  struct Reader {
    const float* cloud;
    const std::int32_t* neighbours;
    Index stride;
    typename L::Float own;

    OVERSPILL_SHARED typename L::Float operator[](Index edge) const {
      return L::load(cloud + neighbours[edge] * stride) + own;
    }
  };

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Reader<L> read(Index point, Index k, Index channels,
                                                Index channel) const {
    const Index stride = 2 * channels;
    return {terms + quotient(point, points) * points * stride + channel, neighbours + point * k,
            stride, L::load(terms + (first + point) * stride + channels + channel)};
  }
};

}  // namespace overspill::kernels
