// The rows of a table that a second tensor numbers, for embeddings and indexing. The table's rows
// are numbered from `first`, and other numbers give zeros. The row `skipped` gets no gradient.
//
// `put_rows` goes the other way, into a table of zeros. Its `joining` says what a row gets that is
// numbered several times. Each of those gets the row's gradient.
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

enum class Joining : std::uint8_t { add, last, max };

Joining joining_of(const NodeView& n) {
  return n.node.attributes.contains("joining")
             ? static_cast<Joining>(n.choice("joining", {"add", "last", "max"}))
             : Joining::add;
}

Types infer_put_rows(const NodeView& n) {
  const Index picks = n.units(1, kSampleFloats | kInt32 | kInt64);
  n.expect(0, kSampleFloats | (joining_of(n) == Joining::last ? kInt64 : 0),
           {picks, n.size("columns")});
  n.require(n.size("rows") < ir::kMostElements, "has too many rows");
  return {{{n.size("rows"), n.size("columns")},
           n.type(0).element == Element::i64 ? Element::i64 : Element::f32}};
}

ValueId decompose_put_rows(const NodeView& n, Builder& b) {
  const Index rows = n.size("rows");
  return b.add("join_rows", {n.in(0), add_indices(b, n.in(1), 0, rows, rows)},
               with(n.node.attributes, {{"first", 0}, {"skipped", -1}}), {n.result()});
}

void join_rows_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "take_rows", {back.gradient(n.out()), n.in(1)}, n.node.attributes);
}

/// The workspace holds the reverse index's starts and picks, and then what its kernel needs.
Index lookup_workspace(const NodeView& n, Index samples) {
  const kernels::LookupShape s = lookup_shape(n, n.result(), samples);
  return s.tables * (s.rows + 2 + s.picks) * kFloatBytes +
         kernels::ReverseNeighbours::workspace_bytes(s.tables, s.rows + 1, s.picks);
}

void run_join_rows(const Launch& k) {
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
  if (joining_of(k) != Joining::add)
    return k(kernels::JoinRows{k.from(0), starts, picks, k.to(), s, joining_of(k) == Joining::max});
  k(kernels::LookupGradient{k.from(0), starts, picks, k.to(), s,
                            k.size("skipped", -1) - k.size("first", 0), k.accumulate()});
}

/// The picks are cut, and the table is whole.
MaybeRegion lookup_region(const NodeView& n, const MaybeWish& wish) {
  if (joining_of(n) != Joining::add && n.node.op != "take_rows") return std::nullopt;
  return by_rows(n, wish, n.type(1).elements(), {n.node.op == "take_rows" ? n.in(0) : n.out()});
}

}  // namespace

Operators lookup_ops() {
  return {{"lookup", infer_lookup, decompose_lookup},
          {"take_rows", take_rows_gradient, run_take_rows, any_format, lookup_region},
          {"take_rows_gradient", run_join_rows, lookup_workspace, any_format, lookup_region},
          {"put_rows", infer_put_rows, decompose_put_rows},
          {"join_rows", join_rows_gradient, run_join_rows, lookup_workspace, any_format,
           lookup_region}};
}

}  // namespace overspill::ops
