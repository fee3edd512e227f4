#include <stdexcept>
#include <string>

#include "kernels/unfolded.hpp"
#include "libraries.hpp"

namespace overspill::kernels {
namespace {

class CudaLauncher final : public CardLauncher {
 public:
  CudaLauncher(cudaStream_t stream, Numerics numerics)
      : stream_(stream), products_(stream, numerics.allow_tf32), convolutions_(stream, numerics) {}

  void prepare(const Convolve& call) override { convolutions_.prepare(call); }
  void launch(const Call& call) override { std::visit(*this, call); }

  template <class Kernel>
  void operator()(const Kernel& kernel) {
    if constexpr (GridKernel<Kernel>) {
      cuda::run_grid(kernel, stream_);
    } else if constexpr (RowKernel<Kernel>) {
      cuda::run_rows(kernel, stream_);
    } else if constexpr (ColumnKernel<Kernel>) {
      cuda::run_tree(kernel, stream_);
    } else {
      cuda::run(kernel, stream_);
    }
  }
  template <class Kernel>
  void operator()(const Many<Kernel>& many) {
    cuda::run_grid(many, stream_);
  }
  void operator()(const Rearrange& call) { cuda::run(call, stream_); }
  void operator()(const MatMul& call) { products_.run(call); }
  void operator()(const Convolve& call) {
    if (!convolutions_.try_run(call)) convolve_by_products(*this, call);
  }

 private:
  cudaStream_t stream_;
  cuda::Products products_;
  cuda::Convolutions convolutions_;
};

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  const char* remedy =
      status == cudaErrorNoKernelImageForDevice
          ? "; build again with CUDAARCHS set to the card's compute capability, such as 61"
          : "";
  throw std::runtime_error(std::string("CUDA failed while ") + action + ": " +
                           cudaGetErrorString(status) + remedy);
}

std::unique_ptr<CardLauncher> make_cuda_launcher(cudaStream_t stream, Numerics numerics) {
  return std::make_unique<CudaLauncher>(stream, numerics);
}

}  // namespace overspill::kernels
