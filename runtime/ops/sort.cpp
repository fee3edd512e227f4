// The places of the first `k` in order, in each row of `columns`.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_sort(const NodeView& n) {
  const Index columns = n.size("columns");
  n.require(n.size("k") <= columns, "needs a k of at most the columns");
  Type places = Type::of_indices({n.units(0, kAnyNumbers, columns), n.size("k")}, {columns});
  places.scope = n.type(0).scope;
  return {places};
}

Index sort_workspace(const NodeView& n, Index samples) {
  return kernels::Sort::workspace_bytes((n.type(0).is_per_sample() ? samples : 1) *
                                        n.type(0).elements());
}

Cost sort_cost(const NodeView& n) {
  const Index passes = kernels::Sort{.columns = n.size("columns")}.card_passes();
  return {0, n.type(0).is_per_sample() ? 8 * passes * n.type(0).bytes() : 0};
}

void run_sort(const Launch& k) {
  k(kernels::Sort{numbers_of(k, 0), k.y<std::int32_t>(), k.count(k.result()) / k.size("k"),
                  k.size("columns"), k.size("k"), k.flag("descending"), k.workspace});
}

}  // namespace

Operators sort_ops() { return {{"sort", infer_sort, run_sort, sort_workspace, sort_cost}}; }

}  // namespace overspill::ops
