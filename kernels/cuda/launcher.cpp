#include <stdexcept>
#include <string>

#include "kernels/unfolded.hpp"
#include "kernels/widened.hpp"
#include "libraries.hpp"

namespace overspill::kernels {
namespace {

class CudaLauncher final : public CardLauncher {
 public:
  CudaLauncher(cudaStream_t stream, int capability, Numerics numerics)
      : stream_(stream),
        capability_(capability),
        products_(stream, numerics.allow_tf32),
        convolutions_(stream, numerics) {}

  void prepare(const Convolve& call) override {
    if (suits_libraries(call.first) && convolutions_.prepare(call)) return;
    Rehearsal floats([this](const Convolve& part) { convolutions_.prepare(part); });
    if (call.first.is_narrow()) convolve_widened(floats, call);
  }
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
  void operator()(const MatMul& call) {
    suits_libraries(call.a) ? products_.run(call) : multiply_widened(*this, call);
  }
  void operator()(const Convolve& call) {
    if (suits_libraries(call.first) && convolutions_.try_run(call, *this)) return;
    call.first.is_narrow() ? convolve_widened(*this, call) : convolve_by_products(*this, call);
  }

 private:
  [[nodiscard]] bool suits_libraries(Reals operand) const {
    return !operand.is_narrow() || has_tensor_cores(capability_, operand.format());
  }

  cudaStream_t stream_;
  int capability_;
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

std::unique_ptr<CardLauncher> make_cuda_launcher(cudaStream_t stream, int capability,
                                                 Numerics numerics) {
  return std::make_unique<CudaLauncher>(stream, capability, numerics);
}

}  // namespace overspill::kernels
