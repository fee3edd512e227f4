#include <array>
#include <map>
#include <optional>
#include <vector>

#include "grid.hpp"
#include "kernels/cpu.hpp"
#include "libraries.hpp"
#include "onednn.hpp"
#include "threads.hpp"

namespace overspill::kernels {
namespace cpu {
namespace {

/// One thread's part of a product. It is a product itself, whose operands start at these offsets.
struct ProductPiece {
  Index a = 0;
  Index b = 0;
  Index c = 0;
  dnnl::matmul::primitive_desc chosen;
  dnnl::matmul primitive;
  Index scratchpad_offset = 0;
};

struct ProductPlan {
  std::vector<ProductPiece> pieces;
  bool sums_pieces =
      false;  ///< Each takes part of the depth, and writes floats into the workspace.
};

memory::desc describe_matrices(Index batch, Index rows, Index columns, Index all_rows,
                               Index all_columns, bool is_transposed, Format format) {
  const Index matrix = batch > 1       ? all_rows * all_columns
                       : is_transposed ? columns * all_rows
                                       : rows * all_columns;
  return {{batch, rows, columns},
          data_type(format),
          memory::dims{matrix, is_transposed ? 1 : all_columns, is_transposed ? all_rows : 1}};
}

/// Cuts the batch, or else the depth of a weight gradient, or else the rows.
std::optional<ProductPlan> plan_product(const dnnl::engine& engine, const MatMul& call) {
  const Index threads = thread_count();
  ProductPlan plan;
  plan.sums_pieces = call.batch == 1 && !call.c.is_narrow() && threads > 1 &&
                     call.k > threads * greater(call.m, call.n) &&
                     2 * threads * call.m * call.n * kFloatBytes <= call.workspace.bytes;
  const Index MatMul::*cut = call.batch > 1     ? &MatMul::batch
                             : plan.sums_pieces ? &MatMul::k
                                                : &MatMul::m;
  const Index count = lesser(threads, call.*cut);
  Workspace rest = call.workspace;
  if (plan.sums_pieces) rest.take(count * call.m * call.n);
  Index used = call.workspace.bytes - rest.bytes;
  for (Index i = 0; i < count; ++i) {
    const Index first = call.*cut * i / count;
    const auto size = [&](const Index MatMul::*axis) {
      return axis == cut ? call.*cut * (i + 1) / count - first : call.*axis;
    };
    const auto start = [&](const Index MatMul::*axis) { return axis == cut ? first : 0; };
    const Index batch = size(&MatMul::batch);
    const Index m = size(&MatMul::m);
    const Index k = size(&MatMul::k);
    const auto chosen = primitive_maker<dnnl::matmul>(engine, call.accumulate && !plan.sums_pieces)(
        describe_matrices(batch, m, k, call.m, call.k, call.transpose_a, call.a.format()),
        describe_matrices(batch, k, call.n, call.k, call.n, call.transpose_b, call.b.format()),
        describe_matrices(batch, m, call.n, call.m, call.n, false, call.c.format()));
    if (!is_worth_running(chosen)) return std::nullopt;
    const Index matrix = start(&MatMul::batch);
    const Index row = start(&MatMul::m);
    const Index depth = start(&MatMul::k);
    plan.pieces.push_back({matrix * call.m * call.k +
                               (call.transpose_a ? depth * call.m + row : row * call.k + depth),
                           matrix * call.k * call.n + depth * (call.transpose_b ? 1 : call.n),
                           ((plan.sums_pieces ? i : matrix) * call.m + row) * call.n, chosen,
                           dnnl::matmul(chosen), used});
    used += padded_bytes(chosen.scratchpad_desc());
  }
  return used <= call.workspace.bytes ? std::optional(plan) : std::nullopt;
}

}  // namespace

struct Products::Cache : OneDnn {
  std::map<std::array<Index, 10>, std::optional<ProductPlan>> plans;

  const std::optional<ProductPlan>& plan_for(const MatMul& call) {
    const auto [entry, is_new] = plans.try_emplace(
        {call.m, call.n, call.k, call.batch, call.transpose_a ? 1 : 0, call.transpose_b ? 1 : 0,
         call.accumulate ? 1 : 0, static_cast<Index>(call.a.format()),
         static_cast<Index>(call.c.format()), call.workspace.bytes});
    const SerialOpenMp serial;
    if (is_new) entry->second = plan_product(engine, call);
    return entry->second;
  }
};

Products::Products() : cache_(std::make_unique<Cache>()) {}
Products::~Products() = default;

bool Products::try_run(const MatMul& call) {
  const std::optional<ProductPlan>& plan = cache_->plan_for(call);
  if (!plan) return false;
  const MutableReals result = plan->sums_pieces ? static_cast<float*>(call.workspace.data) : call.c;
  const Index count = std::ssize(plan->pieces);
  for_each_piece(count, [&](Index i) {
    const ProductPiece& piece = plan->pieces[i];
    const char* scratchpad = static_cast<char*>(call.workspace.data) + piece.scratchpad_offset;
    cache_->execute(
        piece.primitive,
        {{DNNL_ARG_SRC, cache_->wrap(piece.chosen.src_desc(), (call.a + piece.a).address())},
         {DNNL_ARG_WEIGHTS,
          cache_->wrap(piece.chosen.weights_desc(), (call.b + piece.b).address())},
         {DNNL_ARG_DST, cache_->wrap(piece.chosen.dst_desc(), (result + piece.c).address())},
         {DNNL_ARG_SCRATCHPAD, cache_->wrap(piece.chosen.scratchpad_desc(), scratchpad)}});
  });
  if (plan->sums_pieces)
    run_grid(SumRows{result, call.c, count, count, call.m * call.n, 1.0F, call.accumulate});
  return true;
}

}  // namespace cpu

bool cpu_multiplies_bf16() {
  // Each instruction set has the bits of those that it extends.
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace overspill::kernels
