#include "grid.hpp"
#include "kernels/cpu.hpp"
#include "kernels/unfolded.hpp"
#include "libraries.hpp"
#include "row_team.hpp"
#include "tree.hpp"

namespace overspill::kernels {
namespace {

class CpuLauncher final : public Launcher {
 public:
  void launch(const Call& call) override { std::visit(*this, call); }

  template <class Kernel>
  void operator()(const Kernel& kernel) {
    if constexpr (GridKernel<Kernel>) {
      cpu::run_grid(kernel);
    } else if constexpr (RowKernel<Kernel>) {
      cpu::run_rows(kernel);
    } else if constexpr (ColumnKernel<Kernel>) {
      cpu::run_tree(kernel);
    } else {
      cpu::run(kernel);
    }
  }
  template <class Kernel>
  void operator()(const Many<Kernel>& many) {
    for (Index i = 0; i < many.count; ++i) cpu::run_grid(many.items[i]);
  }
  void operator()(const Convolve& call) {
    if (cpu::try_winograd(call)) return;
    // On few pixels, reordering and summing oneDNN's weight gradient costs as much as computing it.
    const bool few_pixels =
        call.pass == ConvPass::weight_gradient && 2 * call.shape.pixels() < call.shape.filter();
    if (few_pixels || !convolutions_.try_run(call)) convolve_by_products(*this, call);
  }

 private:
  cpu::Convolutions convolutions_;
};

}  // namespace

std::unique_ptr<Launcher> make_cpu_launcher() { return std::make_unique<CpuLauncher>(); }

}  // namespace overspill::kernels
