#include "grid.hpp"
#include "kernels/cpu.hpp"
#include "kernels/unfolded.hpp"
#include "libraries.hpp"

namespace overspill::kernels {
namespace {

class CpuLauncher final : public Launcher {
 public:
  void launch(const Call& call) override { std::visit(*this, call); }

  template <class Kernel>
  void operator()(const Kernel& kernel) {
    if constexpr (GridKernel<Kernel>) {
      cpu::run_grid(kernel);
    } else {
      cpu::run(kernel);
    }
  }
  void operator()(const Convolve& call) {
    if (!convolutions_.try_run(call)) convolve_by_products(*this, call);
  }

 private:
  cpu::Convolutions convolutions_;
};

}  // namespace

std::unique_ptr<Launcher> make_cpu_launcher() { return std::make_unique<CpuLauncher>(); }

}  // namespace overspill::kernels
