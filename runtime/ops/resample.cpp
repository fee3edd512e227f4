// A sparse linear map of the middle axis of [any, group, columns], to `outputs`. The other inputs
// are tables for kernels::MixRows: the map's, and its transpose's.
#include <algorithm>
#include <cstring>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Index resample_taps(const NodeView& n) { return n.units(1, kWeights, 2 * n.size("outputs")); }

Types infer_resample(const NodeView& n) {
  n.require(resample_taps(n) > 0 && n.units(2, kWeights, 2 * n.size("group")) > 0,
            "needs its two tables");
  return {{{n.units(0, kSampleFloats, n.product({n.size("group"), n.size("columns")})),
            n.size("outputs"), n.size("columns")}}};
}

Cost resample_cost(const NodeView& n) { return {0, n.result().bytes() * resample_taps(n)}; }

void run_resample(const Launch& k) {
  // A slab has only these of the inputs, and of the outputs.
  const Shape own = k.node.attributes.contains("ranges")
                        ? k.sizes("ranges", 0)
                        : Shape{0, k.size("group"), 0, k.size("outputs")};
  const Index inputs = own[1] - own[0];
  const Index columns = k.size("columns");
  const Index taps = resample_taps(k);
  k(kernels::MixRows{k.from(0), k.x(1) + 2 * taps * own[2], k.to(),
                     k.count(k.type(0)) / inputs / columns, inputs, own[3] - own[2], taps, columns,
                     own[0]});
}

/// From a constant table: the least range that holds what these outputs read, or else one input.
Range inputs_read(const std::vector<std::byte>& table, Index taps, Index inputs, Range outputs) {
  Range read{inputs, 0};
  for (Index tap = outputs.begin * taps; tap < outputs.end * taps; ++tap) {
    float number = 0;
    std::memcpy(&number, &table[2 * tap * kFloatBytes], sizeof number);
    const Index input = kernels::index_within(number, inputs, -1);
    if (input >= 0) read = {std::min(read.begin, input), std::max(read.end, input + 1)};
  }
  return read.size() > 0 ? read : Range{0, 1};
}

MaybeRegion resample_region(const NodeView& n, const MaybeWish& wish) {
  const Index inputs = n.size("group");
  const Index groups = n.type(0).elements() / inputs / n.size("columns");
  if (!wish || wish->cut.blocks != groups) return by_rows(n, wish, groups);
  const ir::Value& table = n.graph.values[n.in(1)];
  if (table.role != ir::Role::parameter || n.graph.parameters[table.index].constant.empty())
    return std::nullopt;
  const auto read = [&numbers = n.graph.parameters[table.index].constant, inputs,
                     taps = resample_taps(n)](Range outputs) {
    return inputs_read(numbers, taps, inputs, outputs);
  };
  return Region{
      n.size("outputs"),
      {{Reach::Kind::rows, {groups, inputs}, read},
       {},
       {},
       {Reach::Kind::rows, {groups, n.size("outputs")}}},
      [read](ir::Node& slab, Range own) {
        slab.attributes["ranges"] = Shape{read(own).begin, read(own).end, own.begin, own.end};
      }};
}

void resample_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "resample", {back.gradient(n.out()), n.in(2), n.in(1)},
            with(n.node.attributes, {{"group", n.size("outputs")}, {"outputs", n.size("group")}}));
}

}  // namespace

Operators resample_ops() {
  return {{"resample", infer_resample, resample_gradient, run_resample, resample_cost, any_format,
           resample_region}};
}

}  // namespace overspill::ops
