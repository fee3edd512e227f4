// The steps that are layers: with weights, windows, neighbours, chance or time.
#include "importing/step.hpp"

namespace overspill::importing {
namespace {

using namespace operators;
using Kind = Step::Kind;
using Made = Assembly::Made;

Weights named_weights(const Step& step, Index outputs, Index inputs, bool sliced) {
  Weights weights{step.parameter("weight", outputs, inputs, sliced)};
  if (step.has("bias")) weights.bias = step.parameter("bias", outputs, 1, sliced);
  return weights;
}

/// Checks a weight and perhaps a bias that are the second and third operands. Returns the count.
std::size_t expect_weights(const Step& step, const Shape& weight, Index bias) {
  step.expect(1, Kind::shared, weight);
  if (step.operand_count() == 2) return 2;
  step.expect(2, Kind::shared, {bias});
  return 3;
}

std::optional<SlotId> bias_among(const Operands& in) {
  return in.size() > 2 ? std::optional(in[2]) : std::nullopt;
}

Made linear_step(const Step& step) {
  const Index inputs = step.size("inputs");
  const Index outputs = step.size("outputs");
  const Index rows = step.units(0, Kind::tiled, inputs);
  if (!step.has("weight")) {
    return step.apply(expect_weights(step, {outputs, inputs}, outputs), {rows, outputs},
                      [=](Tape& tape, const Operands& in) {
                        return emit_product(tape, in[0], in[1], bias_among(in), inputs,
                                            kNoActivation);
                      });
  }
  const Weights weights =
      named_weights(step, outputs, inputs, inputs * outputs > kMostSliceElements);
  std::vector<Tensor> parts;
  for (const kernels::Range slice : row_slices(outputs, inputs))
    parts.push_back(
        step.apply(1, {rows, slice.end - slice.begin}, Linear{weights, slice, rows, inputs})
            .tensor);
  return {parts.size() == 1 ? parts[0] : step.add(parts, rows * outputs, Concat{rows}), false};
}

/// Each slice of the table gives zeros for the rows of the others.
Made embedding_step(const Step& step) {
  const Index rows = step.size("rows");
  const Index columns = step.size("columns");
  step.require(rows <= kMostTableRows, "has over 2^24 rows");
  const std::size_t id =
      step.parameter("weight", rows, columns, rows * columns > kMostSliceElements);
  const Index elements = step.product({step.units(0, Kind::tiled), columns});
  std::optional<Tensor> sum;
  for (const kernels::Range slice : row_slices(rows, columns)) {
    const RowLookup lookup{columns, slice.begin, step.size("skipped", -1)};
    const Tensor part = step.apply(1, {elements},
                                   [=](Tape& tape, const Operands& in) {
                                     return lookup(tape, {tape.parameter(id, slice), in[0]});
                                   })
                            .tensor;
    sum = sum ? step.add({*sum, part}, elements, Sum{}) : part;
  }
  return {sum.value(), false};
}

/// [input, output, size, stride, padding]. A pooling's last window may hang over the padding.
kernels::Slide read_slide(const Step& step, const char* key, bool pools = false) {
  const Shape v = step.sizes(key, 0);
  step.require(v.size() == 5 && v[0] > 0 && v[1] > 0 && v[2] > 0 && v[3] > 0, "has a bad window");
  const kernels::Slide slide{v[0], v[1], v[2], v[3], v[4]};
  const Index room = slide.input + 2 * slide.padding - slide.size;
  step.require(pools ? slide.padding < slide.size && slide.origin(slide.output - 1) < slide.input
                     : room >= 0 && slide.output == room / slide.stride + 1,
               "has a window that does not fit its input");
  return slide;
}

Made convolution_step(const Step& step) {
  kernels::ConvShape s{0, read_slide(step, "down"), read_slide(step, "across"), step.size("inputs"),
                       step.size("outputs")};
  const bool transposed = step.flag("transposed");
  const Index wide = step.product({s.down.input, s.across.input, s.inputs});
  const Index narrow = step.product({s.down.output, s.across.output, s.outputs});
  const Index filter = step.product({s.down.size, s.across.size, s.inputs});
  s.images = step.units(0, Kind::tiled, transposed ? narrow : wide);
  const Shape result{s.images, transposed ? wide : narrow};
  if (step.has("weight") && !transposed)
    return step.apply(1, result, Convolution{named_weights(step, s.outputs, filter, false), s});
  return step.apply(expect_weights(step, {s.outputs, filter}, transposed ? s.inputs : s.outputs),
                    result, [=](Tape& tape, const Operands& in) {
                      return emit_convolution(tape, in[0], in[1], bias_among(in), s, kNoActivation,
                                              transposed);
                    });
}

/// The geometry of a step that keeps its channels apart, and the shape of its result.
std::pair<kernels::DepthwiseShape, Shape> read_windows(const Step& step, bool pools) {
  kernels::DepthwiseShape s{0, read_slide(step, "down", pools), read_slide(step, "across", pools),
                            step.size("channels")};
  s.images = step.units(0, Kind::tiled, step.product({s.down.input, s.across.input, s.channels}));
  return {s, {s.images, s.down.output, s.across.output, s.channels}};
}

Made depthwise_step(const Step& step) {
  const auto [shape, result] = read_windows(step, false);
  step.expect(1, Kind::shared, {shape.taps(), shape.channels});
  return step.apply(2, result, DepthwiseConvolution{shape});
}

Made max_pool_step(const Step& step) {
  const auto [s, result] = read_windows(step, true);
  step.require(s.taps() <= kernels::Winners::kMostInByte, "has a window of over 256 elements");
  return step.apply(1, result, MaxPool{s.images, s.down, s.across, s.channels});
}

Made batch_norm_step(const Step& step) {
  const Index channels = step.size("channels");
  const auto named = [&](const char* key) { return step.parameter(key, channels); };
  graph::Graph& graph = step.graph();
  const std::string& mean = graph.parameters[named("mean")].name;
  const NormLayer layer{mean.substr(0, mean.rfind('.')),
                        named("weight"),
                        named("bias"),
                        named("mean"),
                        named("variance"),
                        step.units(0, Kind::tiled, channels),
                        channels,
                        step.real("epsilon"),
                        step.real("momentum")};
  step.require(layer.mean != layer.variance, "needs two running statistics");
  enum Mode { measured, frozen, evaluation };
  const int mode = step.choice("mode", {"measured", "frozen", "evaluation"});
  Made made = step.apply(1, {layer.rows, channels}, Norm{layer});
  if (mode == measured) {
    graph.counters.push_back(layer.name + ".num_batches_tracked");
    step.note_measured_norm(made.tensor);
  }
  if (mode == frozen) graph.frozen_norms.insert(layer.name);
  return made;
}

Made dropout_step(const Step& step) {
  return {dropout(step.viewed(0, {{1, step.units(0, Kind::tiled)}}), step.real("probability")),
          false};
}

Made neighbours_step(const Step& step) {
  const Tensor points = step.viewed(
      0,
      {{step.size("clouds"), step.size("channels"), step.size("points")}, Layout::channels_last});
  return {nearest_neighbours(points, step.size("k")), false};
}

Made edges_step(const Step& step) {
  const kernels::EdgeShape s{1, step.size("points"), step.size("k"), step.size("channels")};
  step.expect(0, Kind::tiled, {s.points, s.channels});
  step.expect(1, Kind::tiled, {s.points, s.k});
  step.require(s.k <= kernels::kMostNeighbours, "has over 128 neighbours");
  const Tensor indices = step.add(
      {step.operand(1)}, s.points * s.k,
      [=](Tape& tape, const Operands& in) {
        return Forward{emit_indices(tape, in[0], 0, s.points, 0), {}};
      },
      DataType::int32);
  return {step.add({step.operand(0), indices}, step.product({s.points, s.k, 2 * s.channels}),
                   EdgeFeatures{s, step.flag("centre_first")}),
          false};
}

Made recurrent_step(const Step& step) {
  const Recurrence r{step.choice("cell", {"gru", "lstm"}) == 1, step.flag("reversed"),
                     step.size("sequences"), step.size("steps"), step.size("width")};
  step.require(r.width % 4 == 0, "needs a width that is a multiple of 4");
  const Index gates = (r.is_lstm ? 4 : 3) * r.width;
  step.expect(0, Kind::tiled, {r.sequences, r.steps, gates});
  step.expect(1, Kind::shared, {gates, r.width});
  step.expect(2, Kind::shared, {gates});
  const std::size_t count = r.is_lstm ? 5 : 4;
  for (std::size_t state = 3; state < count; ++state)
    step.expect(state, Kind::tiled, {r.sequences, r.width});
  return step.apply(count, {r.sequences, r.steps + (r.is_lstm ? 1 : 0), r.width}, r);
}

Made ctc_step(const Step& step) {
  const CtcLoss loss{step.size("steps"), step.size("classes"), step.size("blank", 0)};
  step.require(loss.blank < loss.classes, "has a blank that is not among its classes");
  step.require(
      kernels::Ctc::scratch_floats(std::min<Index>(loss.steps, 1 << 16)) <= graph::kMostElements,
      "has too many time steps");
  step.expect(0, Kind::tiled, {loss.steps, loss.classes});
  step.expect(1, Kind::tiled, {2 + loss.steps});
  return step.apply(2, {1}, loss);
}

}  // namespace

Operations layer_steps() {
  return {{"linear", linear_step},
          {"embedding", embedding_step},
          {"convolution", convolution_step},
          {"depthwise", depthwise_step},
          {"max_pool", max_pool_step},
          {"batch_norm", batch_norm_step},
          {"dropout", dropout_step},
          {"neighbours", neighbours_step},
          {"edges", edges_step},
          {"recurrent", recurrent_step},
          {"ctc", ctc_step}};
}

}  // namespace overspill::importing
