// The CPU kernels that are not grids.
#pragma once

#include <memory>

#include "kernels/call.hpp"

namespace overspill::kernels::cpu {

// These three take only floats.
void run(const Attention& call);
void run(const AttentionGradient& call);
void run(const MatMul& call);

void run_widened(Launcher& launcher, const Attention& call);
void run_widened(Launcher& launcher, const AttentionGradient& call);
void run(const Chain& call);
void run(const NearestNeighbours& call);
void run(const ReverseNeighbours& call);
void run(const Sort& call);

/// False, with nothing done, unless the convolution is 3 x 3 and large enough to gain by it.
bool try_winograd(const Convolve& call);

/// Products of other numbers than floats, for which oneDNN has primitives in place of a function.
class Products {
 public:
  Products();
  ~Products();
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;
  /// False, with nothing done, if oneDNN has only reference code or needs more workspace.
  bool try_run(const MatMul& call);

 private:
  struct Cache;
  std::unique_ptr<Cache> cache_;
};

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
