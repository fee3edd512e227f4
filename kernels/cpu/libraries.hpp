// The CPU kernels that are not grids.
#pragma once

#include <memory>

#include "kernels/attention.hpp"
#include "kernels/chain.hpp"
#include "kernels/neighbours.hpp"
#include "kernels/products.hpp"

namespace overspill::kernels::cpu {

void run(const Attention& call);
void run(const AttentionGradient& call);
void run(const Chain& call);
void run(const MatMul& call);
void run(const NearestNeighbours& call);
void run(const ReverseNeighbours& call);

/// False, with nothing done, unless the convolution is 3 x 3 and large enough to gain by it.
bool try_winograd(const Convolve& call);

/// Convolutions through oneDNN, with the primitives of each shape made once.
class Convolutions {
 public:
  Convolutions();
  ~Convolutions();
  Convolutions(const Convolutions&) = delete;
  Convolutions& operator=(const Convolutions&) = delete;

  /// False, with nothing done, if oneDNN has only reference code or needs more workspace.
  bool try_run(const Convolve& call);

 private:
  struct Cache;
  std::unique_ptr<Cache> cache_;
};

}  // namespace overspill::kernels::cpu
