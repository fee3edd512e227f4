// The parts of the CUDA launcher. Each queues its work on the stream that it is given.
#pragma once

#include <memory>

#include "kernels/cuda.hpp"

namespace overspill::kernels::cuda {

/// `call` must hold a GridKernel, or Many of them.
void run_grid(const Call& call, cudaStream_t stream);
/// `call` must hold a RowKernel.
void run_rows(const Call& call, cudaStream_t stream);
/// `call` must hold a ColumnKernel.
void run_tree(const Call& call, cudaStream_t stream);
void run(const Attention& call, cudaStream_t stream);
void run(const AttentionGradient& call, cudaStream_t stream);
void run(const Chain& call, cudaStream_t stream);
void run(const Rearrange& call, cudaStream_t stream);
void run(const NearestNeighbours& call, cudaStream_t stream);
void run(const ReverseNeighbours& call, cudaStream_t stream);
void run(const Sort& call, cudaStream_t stream);

/// Matrix products through cuBLAS.
class Products {
 public:
  Products(cudaStream_t stream, bool allow_tf32);
  ~Products();
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;

  void run(const MatMul& call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Convolutions through cuDNN, with an engine chosen once for each shape.
class Convolutions {
 public:
  Convolutions(cudaStream_t stream, Numerics numerics);
  ~Convolutions();
  Convolutions(const Convolutions&) = delete;
  Convolutions& operator=(const Convolutions&) = delete;

  /// False if no engine that the numerics allow fits the workspace.
  bool prepare(const Convolve& call);
  /// False, with nothing queued, where `prepare` is. `launcher` adds up a 16-bit weight gradient.
  bool try_run(const Convolve& call, Launcher& launcher);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace overspill::kernels::cuda
