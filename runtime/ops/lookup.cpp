// The rows of a table that a second tensor numbers, for embeddings and indexing. The table's rows
// are numbered from `first`, and other numbers give zeros. The row `skipped` gets no gradient.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using std::int32_t;

Types infer_lookup(const NodeView& n) {
  const Index columns = n.size("columns");
  n.require(n.units(0, kAnyNumbers, columns) < ir::kMostElements &&
                n.size("skipped", -1) + n.size("first", 0) >= -1,
            "has too many rows");
  return {{{n.units(1, kSampleFloats | kInt32 | kInt64), columns}, n.type(0).element}};
}

ValueId decompose_lookup(const NodeView& n, Builder& b) {
  const Index rows = n.type(0).elements() / n.size("columns");
  return b.add("take_rows", {n.in(0), add_indices(b, n.in(1), n.size("first", 0), rows, rows)},
               n.node.attributes, {n.result()});
}

/// The second input holds the indices. Columns count words.
kernels::LookupShape lookup_shape(const NodeView& n, const Type& table, Index samples) {
  const Index columns = n.size("columns");
  const Index tables = table.is_per_sample() ? samples : 1;
  return {tables, table.elements() / columns, samples / tables * n.type(1).elements(),
          columns * (table.words() / table.elements())};
}

void run_take_rows(const Launch& k) {
  k(kernels::Lookup{k.from(0), k.x<int32_t>(1), k.to(), lookup_shape(k, k.type(0), k.samples)});
}

void take_rows_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "take_rows_gradient", {back.gradient(n.out()), n.in(1)}, n.node.attributes);
}

/// The workspace holds the reverse index's starts and picks, and then what its kernel needs.
Index lookup_workspace(const NodeView& n, Index samples) {
  const kernels::LookupShape s = lookup_shape(n, n.result(), samples);
  return s.tables * (s.rows + 2 + s.picks) * kFloatBytes +
         kernels::ReverseNeighbours::workspace_bytes(s.tables, s.rows + 1, s.picks);
}

void run_take_rows_gradient(const Launch& k) {
  const kernels::LookupShape s = lookup_shape(k, k.result(), k.samples);
  auto* starts = static_cast<int32_t*>(k.workspace.data);
  int32_t* picks = starts + s.tables * (s.rows + 2);
  k(kernels::ReverseNeighbours{
      k.x<int32_t>(1),
      starts,
      picks,
      s.tables,
      s.rows + 1,
      s.picks,
      {picks + s.tables * s.picks,
       kernels::ReverseNeighbours::workspace_bytes(s.tables, s.rows + 1, s.picks)}});
  k(kernels::LookupGradient{k.from(0), starts, picks, k.to(), s,
                            k.size("skipped", -1) - k.size("first", 0),
                            !k.result().is_per_sample() && k.accumulate()});
}

}  // namespace

Operators lookup_ops() {
  return {{"lookup", infer_lookup, decompose_lookup},
          {"take_rows", take_rows_gradient, run_take_rows, any_format},
          {"take_rows_gradient", run_take_rows_gradient, lookup_workspace, any_format}};
}

}  // namespace overspill::ops
