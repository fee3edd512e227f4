// Tensors side by side, each seen as a matrix of `rows`.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_concat(const NodeView& n) {
  const Index rows = n.size("rows");
  Type joined{{rows, 0}, n.type(0).element};
  for (std::size_t i = 0; i < n.node.inputs.size(); ++i) {
    joined.shape[1] +=
        n.units(i, kPerSample | (joined.element == Element::i64 ? kInt64 : kFloats), rows);
    if (n.type(i).element != joined.element) joined.element = Element::f32;
  }
  return {joined};
}

Index row_words(const NodeView& n, const Type& type) { return type.words() / n.size("rows"); }

void run_concat(const Launch& k) {
  kernels::MutableReals to = k.to();
  for (std::size_t i = 0; i < k.node.inputs.size(); ++i) {
    const Index columns = row_words(k, k.type(i));
    k(kernels::CopyColumns{k.from(i), columns, to, row_words(k, k.result()),
                           k.samples * k.size("rows"), columns});
    to = to + columns;
  }
}

void concat_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = back.gradient(n.out());
  Index first = 0;
  for (const ValueId part : n.node.inputs) {
    back.emit(part, "concat_gradient", {dy}, {{"rows", n.size("rows")}, {"first", first}});
    first += row_words(n, back.type(part));
  }
}

void run_concat_gradient(const Launch& k) {
  const Index columns = row_words(k, k.result());
  k(kernels::CopyColumns{k.from(0) + k.size("first", 0), row_words(k, k.type(0)), k.to(), columns,
                         k.samples * k.size("rows"), columns});
}

/// Slabs have some of the rows. Or, as where channels come first, each tensor is a whole number of
/// blocks of one size, and slabs have a part of each block.
MaybeRegion concat_region(const NodeView& n, const MaybeWish& wish) {
  const Index rows = n.size("rows");
  if (!wish || wish->cut.blocks % rows != 0) {
    MaybeRegion region = by_rows(n, wish, rows);
    if (!region) return region;
    region->narrow = [blocks = wish->cut.blocks](ir::Node& slab, Range own) {
      slab.attributes["rows"] = blocks * own.size();
    };
    return region;
  }
  const Values places = places_of(n.node);
  const Index block = n.graph.type(places[wish->operand]).elements() / wish->cut.blocks;
  const Index first = n.or_zero("first");
  if (first % block != 0) return std::nullopt;
  Region region{block};
  for (const ValueId id : places) {
    const Index elements = n.graph.type(id).elements();
    if (elements / rows % block != 0) return std::nullopt;
    region.operands.push_back({Reach::Kind::rows, {elements / block, block}});
  }
  region.narrow = [=](ir::Node& slab, Range own) {
    if (first > 0) slab.attributes["first"] = first / block * own.size();
  };
  return region;
}

}  // namespace

Operators concat_ops() {
  return {{"concat", infer_concat, concat_gradient, run_concat, any_format, concat_region},
          {"concat_gradient", run_concat_gradient, any_format, concat_region}};
}

}  // namespace overspill::ops
