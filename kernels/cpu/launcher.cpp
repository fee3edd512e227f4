#include "grid.hpp"
#include "kernels/cpu.hpp"
#include "kernels/unfolded.hpp"
#include "kernels/widened.hpp"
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
      is_narrow(kernel) ? cpu::run_grid<MixedKernel<Kernel>>(kernel) : cpu::run_grid(kernel);
    } else if constexpr (RowKernel<Kernel>) {
      cpu::run_rows(kernel);
    } else if constexpr (ColumnKernel<Kernel>) {
      is_narrow(kernel) ? cpu::run_tree<MixedKernel<Kernel>>(kernel) : cpu::run_tree<false>(kernel);
    } else {
      cpu::run(kernel);
    }
  }
  template <class Kernel>
  void operator()(const Many<Kernel>& many) {
    for (Index i = 0; i < many.count; ++i) cpu::run_grid(many.items[i]);
  }
  void operator()(const MatMul& call) {
    if (!call.a.is_narrow()) return cpu::run(call);
    if (!is_fast(call.a.format()) || !products_.try_run(call)) multiply_widened(*this, call);
  }
  void operator()(const Attention& call) {
    call.y.is_narrow() ? cpu::run_widened(*this, call) : cpu::run(call);
  }
  void operator()(const AttentionGradient& call) {
    call.dy.is_narrow() ? cpu::run_widened(*this, call) : cpu::run(call);
  }
  void operator()(const Convolve& call) {
    if (call.first.is_narrow()) {
      if (!is_fast(call.first.format()) || !convolutions_.try_run(call))
        convolve_widened(*this, call);
      return;
    }
    if (cpu::try_winograd(call)) return;
    // On few pixels, reordering and summing oneDNN's weight gradient costs as much as computing it.
    const bool few_pixels =
        call.pass == ConvPass::weight_gradient && 2 * call.shape.pixels() < call.shape.filter();
    if (few_pixels || !convolutions_.try_run(call)) convolve_by_products(*this, call);
  }

 private:
  static bool is_fast(Format format) { return format == Format::bf16 && cpu_multiplies_bf16(); }

  cpu::Products products_;
  cpu::Convolutions convolutions_;
};

}  // namespace

std::unique_ptr<Launcher> make_cpu_launcher() { return std::make_unique<CpuLauncher>(); }

}  // namespace overspill::kernels
