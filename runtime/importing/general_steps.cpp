// The steps that move, map, reduce and multiply tensors.
#include <algorithm>
#include <cmath>

#include "importing/step.hpp"

namespace overspill::importing {
namespace {

using namespace operators;
using Kind = Step::Kind;
using Made = Assembly::Made;

Made parameter_step(const Step& step) {
  const std::size_t id = step.parameter("parameter");
  return step.apply(0, step.graph().parameters[id].shape, [id](Tape& tape, const Operands&) {
    return Forward{tape.parameter(id), {}};
  });
}

Made floats_step(const Step& step) {
  return step.apply(1, {step.units(0, Kind::integers)}, [](Tape& tape, const Operands& in) {
    return Forward{emit_floats(tape, in[0]), {}};
  });
}

Shape walked_sizes(const Step& step) {
  Shape sizes = step.sizes("sizes");
  step.require(!sizes.empty() && sizes.size() <= kMostViewAxes, "needs 1 to 5 axes");
  return sizes;
}

/// Of a tensor of `elements`.
View read_view(const Step& step, Index elements) {
  View view{walked_sizes(step), step.sizes("strides", 0), step.size("offset", 0)};
  step.require(view.strides.size() == view.sizes.size(), "needs a stride for each axis");
  std::vector<std::pair<Index, Index>> axes;
  for (std::size_t i = 0; i < view.sizes.size(); ++i) {
    if (view.strides[i] > 0 && view.sizes[i] > 1) axes.emplace_back(view.strides[i], view.sizes[i]);
  }
  std::sort(axes.begin(), axes.end());
  Index reach = 0;
  for (const auto& [stride, size] : axes) {
    step.require(stride > reach, "takes a view whose windows overlap");
    reach += stride * (size - 1);
  }
  step.require(view.offset + reach < elements, "takes a view past the end of its tensor");
  return view;
}

Made gather_step(const Step& step) {
  const Gather gather{read_view(step, step.units(0, Kind::either)), step.flag("spread")};
  const Made made = step.apply(1, gather.view.sizes, gather);
  return {made.tensor, made.shared && !gather.spread};
}

Made scatter_step(const Step& step) {
  const Index elements = step.size("elements");
  const View view = read_view(step, elements);
  step.require(std::count(view.strides.begin(), view.strides.end(), 0) == 0, "cannot repeat");
  step.expect(0, Kind::either, view.sizes);
  return step.apply(1, {elements}, Scatter{view, elements, step.real("fill")});
}

Made function_step(const Step& step) {
  const auto curve = static_cast<kernels::Curve>(step.choice(
      "function", {"affine", "clamp", "clip", "power", "exp", "log", "tanh", "sigmoid", "softplus",
                   "silu", "gelu", "gelu_tanh", "erf", "abs", "sin", "cos", "floor"}));
  return step.apply(1, {step.units(0, Kind::either)},
                    Mapping{{curve, step.real("a"), step.real("b")}, !step.flag("detached")});
}

Made relu_step(const Step& step) {
  const Rectifier rectifier{step.size("columns"), step.real("slope")};
  step.require(rectifier.slope >= 0 && std::isfinite(rectifier.slope),
               "needs a slope of 0 or more");
  return step.apply(1, {step.units(0, Kind::tiled, rectifier.columns), rectifier.columns},
                    rectifier);
}

/// The strides of an operand that is dense along the axes which a field marks with 1.
Shape broadcast_strides(const Step& step, std::size_t which, const char* key, const Shape& sizes) {
  Shape strides = step.sizes(key, 0);
  step.require(strides.size() == sizes.size(), "needs a mark for each axis");
  Index elements = 1;
  for (std::size_t i = sizes.size(); i-- > 0;) {
    if (strides[i] == 0) continue;
    strides[i] = elements;
    elements = step.product({elements, sizes[i]});
  }
  step.expect(which, Kind::either, {elements});
  return strides;
}

Made combine_step(const Step& step) {
  const Shape sizes = walked_sizes(step);
  const Combination pair{
      static_cast<kernels::Pairing>(
          step.choice("function", {"add", "subtract", "multiply", "greater", "equal", "keep"})),
      sizes, broadcast_strides(step, 0, "first", sizes),
      broadcast_strides(step, 1, "second", sizes)};
  const bool alike = pair.first_strides == Shape{1} && pair.second_strides == Shape{1} &&
                     !step.is_shared(0) && !step.is_shared(1);
  if (alike && pair.function == kernels::Pairing::add) return step.apply(2, sizes, Sum{});
  return step.apply(2, sizes, pair);
}

/// Of an operand that has the middle axis, unless it is `absent`.
Axis read_axis(const Step& step, Kind kind, bool absent = false) {
  const Index group = step.size("group");
  const Index columns = step.size("columns");
  return {step.units(0, kind, step.product({absent ? 1 : group, columns})), group, columns};
}

Made sum_step(const Step& step) {
  const Axis axis = read_axis(step, Kind::either);
  return step.apply(1, {axis.groups, axis.columns}, GroupSum{axis, step.real("scale")});
}

Made max_step(const Step& step) {
  const Axis axis = read_axis(step, Kind::tiled);
  return step.apply(1, {axis.groups, axis.columns}, MaxOver{axis});
}

Made repeat_step(const Step& step) {
  const Axis axis = read_axis(step, Kind::tiled, true);
  return step.apply(1, {axis.groups, axis.group, axis.columns}, Repeat{axis});
}

Made resample_step(const Step& step) {
  const Resampling map{read_axis(step, Kind::tiled), step.size("outputs")};
  step.require(step.units(1, Kind::shared, 2 * map.outputs) > 0 &&
                   step.units(2, Kind::shared, 2 * map.axis.group) > 0,
               "needs its two tables");
  return step.apply(3, {map.axis.groups, map.outputs, map.axis.columns}, map);
}

Made concat_step(const Step& step) {
  const Index rows = step.size("rows");
  Index width = 0;
  for (std::size_t i = 0; i < step.operand_count(); ++i) width += step.units(i, Kind::tiled, rows);
  return step.apply(step.operand_count(), {rows, width}, Concat{rows});
}

Made normalize_step(const Step& step) {
  const RowNormalization norm{static_cast<kernels::RowNorm>(step.choice(
                                  "function", {"softmax", "log_softmax", "standardize"})),
                              step.size("columns"), step.real("epsilon")};
  return step.apply(1, {step.units(0, Kind::either, norm.columns), norm.columns}, norm);
}

Made matmul_step(const Step& step) {
  const BatchedProduct p{step.size("batch"),
                         step.size("m"),
                         step.size("n"),
                         step.size("k"),
                         step.flag("transpose_first"),
                         step.flag("transpose_second")};
  step.expect(0, Kind::tiled, {p.batch, p.m, p.k});
  step.expect(1, Kind::tiled, {p.batch, p.k, p.n});
  return step.apply(2, {p.batch, p.m, p.n}, p);
}

Made lookup_step(const Step& step) {
  const RowLookup lookup{step.size("columns"), 0, step.size("skipped", -1)};
  step.require(step.units(0, Kind::either, lookup.columns) <= kMostTableRows, "has over 2^24 rows");
  return step.apply(2, {step.units(1, Kind::tiled), lookup.columns}, lookup);
}

}  // namespace

Operations general_steps() {
  return {{"parameter", parameter_step}, {"floats", floats_step},     {"gather", gather_step},
          {"scatter", scatter_step},     {"function", function_step}, {"relu", relu_step},
          {"combine", combine_step},     {"sum", sum_step},           {"max", max_step},
          {"repeat", repeat_step},       {"resample", resample_step}, {"concat", concat_step},
          {"normalize", normalize_step}, {"matmul", matmul_step},     {"lookup", lookup_step}};
}

}  // namespace overspill::importing
