// The public layers. Each checks its operand in PyTorch's terms, and adds one node.
#include "overspill/layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "models/access.hpp"
#include "passes/passes.hpp"

namespace overspill {
namespace {

using ir::Access;
using ir::Index;
using ir::ValueId;

/// The name of the layer or input that a tensor is, or that it follows.
std::string place_of(const Tensor& x) {
  const ir::Graph& graph = Access::graph(x);
  const auto maker =
      std::find_if(graph.nodes.rbegin(), graph.nodes.rend(),
                   [&](const ir::Node& node) { return node.outputs.front() == Access::id(x); });
  return maker != graph.nodes.rend() ? maker->layer
                                     : graph.input_names[graph.values[Access::id(x)].index];
}

/// A layer's first operand, which holds floats. Its checks name the layer, its place and the shape.
struct Operand : ir::Type {
  /// Without a `name`, the layer takes that of its operand.
  Operand(const std::string& kind, const Tensor& x, const std::string& name = {})
      : Type(Access::graph(x).type(Access::id(x))),
        tensor(x),
        title(name.empty() ? kind : kind + " " + name),
        layer(name.empty() ? place_of(x) : name) {
    require(element == ir::Element::f32, "needs floats, not integers");
  }

  void require(bool holds, const std::string& need) const {
    if (!holds)
      throw std::invalid_argument(
          fmt::format("{}, given {} from {}, {}", title, describe(), place_of(tensor), need));
  }
  /// Also checks the rank, unless it is zero.
  void require_channels_last(std::size_t rank = 0) const {
    require(rank == 0 || shape.size() == rank, fmt::format("needs {} axes", rank));
    require(has_channels_innermost(), "needs the channels innermost; apply channels_first first");
  }
  [[nodiscard]] Shape with_channels(Index count) const {
    Shape other = shape;
    other[1] = count;
    return other;
  }
  /// Another operand.
  [[nodiscard]] ValueId id_of(const Tensor& other) const {
    if (&Access::graph(other) == &graph()) return Access::id(other);
    throw std::invalid_argument(
        fmt::format("{} and {} belong to different models", layer, place_of(other)));
  }
  [[nodiscard]] ir::Graph& graph() const { return Access::graph(tensor); }

  /// `more` are the node's other inputs.
  [[nodiscard]] Tensor apply(const char* op, ops::Values more, ops::Attributes attributes,
                             const Shape& result, bool is_channels_last = true) const {
    ops::Builder builder(graph());
    builder.layer = layer;
    more.insert(more.begin(), Access::id(tensor));
    ir::check_size("one sample's tensor at " + layer, result);
    const ValueId id = builder.add(op, std::move(more), std::move(attributes));
    builder.shape_last(result, is_channels_last ? ir::channels_last(result.size()) : Shape());
    ++graph().tensors_built;
    return Access::beside(tensor, id);
  }
  /// For a result of the same shape and layout.
  [[nodiscard]] Tensor map(const char* op, ops::Values more, ops::Attributes attributes) const {
    return apply(op, std::move(more), std::move(attributes), shape, !layout.empty());
  }

  Tensor tensor;
  std::string title;
  std::string layer;
};

/// The weight of a linear layer or a convolution, and its bias or kAbsent.
ops::Values declare_weights(const Operand& x, const Shape& shape, bool bias, Init init) {
  using Kind = ir::Distribution::Kind;
  double taps = 1;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) taps *= static_cast<double>(shape[axis]);
  const auto inverse_root = [&](Index channels) {
    return static_cast<float>(1 / std::sqrt(static_cast<double>(channels) * taps));
  };
  ir::Distribution weights{Kind::uniform, inverse_root(shape[1])};
  ir::Distribution biases = weights;
  if (init != Init::uniform_fan_in) {
    weights = {Kind::normal,
               init == Init::small_normal ? 0.01F : std::sqrt(2.0F) * inverse_root(shape[0])};
    biases = {};
  }
  return {x.graph().declare({x.layer + ".weight", shape, true, weights}),
          bias ? x.graph().declare({x.layer + ".bias", {shape[0]}, false, biases}) : ir::kAbsent};
}

Tensor reduce(const char* kind, const char* op, const Tensor& tensor, int axis) {
  const Operand x(kind, tensor);
  const auto rank = static_cast<int>(x.shape.size());
  x.require(
      rank > 2 && axis > 0 && axis < rank,
      fmt::format("cannot remove axis {}: the batch's and at least one other must remain", axis));
  const auto place = [&](int which) { return !x.layout.empty() && which == 1 ? rank : which; };
  Index columns = 1;
  for (int other = 0; other < rank; ++other)
    columns *= place(other) > place(axis) ? x.shape[other] : 1;
  ops::Attributes attributes{{"group", x.shape[axis]}, {"columns", columns}};
  if (op == std::string_view("sum")) attributes["scale"] = 1.0F / static_cast<float>(x.shape[axis]);
  Shape result = x.shape;
  result.erase(result.begin() + axis);
  return x.apply(op, {}, attributes, result, !x.layout.empty() && axis != 1);
}

}  // namespace

Tensor channels_first(const Tensor& x) {
  const Operand in("channels_first", x);
  Shape shape = in.shape;
  in.require(in.layout.empty() || shape.size() == 2, "finds the channels on axis 1 already");
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return in.apply("view", {}, {}, shape);
}

Tensor fold_frames(const Tensor& x) {
  const Operand in("fold_frames", x);
  in.require(in.shape.size() > 2 && in.layout.empty(), "needs [B, T, ...], before channels_first");
  Shape shape(in.shape.begin() + 1, in.shape.end());
  shape[0] *= in.shape[0];
  return in.apply("view", {}, {}, shape, false);
}

Tensor unfold_frames(const Tensor& x) {
  const Operand in("unfold_frames", x);
  in.require_channels_last(2);
  return in.apply("view", {}, {}, {1, in.shape[0], in.channels()}, false);
}

Tensor flatten(const Tensor& x) {
  const Operand in("flatten", x);
  return in.apply("reshape", {}, {}, {in.shape[0], in.elements() / in.shape[0]}, false);
}

Tensor concat(const std::vector<Tensor>& parts) {
  if (parts.empty()) throw std::invalid_argument("concat needs at least one tensor");
  if (parts.size() == 1) return parts.front();
  const Operand first("concat", parts.front());
  ops::Values ids;
  Index width = 0;
  for (const Tensor& part : parts) {
    const Operand in("concat", part);
    in.require_channels_last();
    in.require(in.with_channels(first.channels()) == first.shape,
               "cannot join it to " + first.describe() + ": only axis 1 may differ");
    width += in.channels();
    ids.push_back(first.id_of(part));
  }
  return first.apply("concat", {ids.begin() + 1, ids.end()}, {{"rows", first.rows()}},
                     first.with_channels(width));
}

Tensor repeat_per_point(const Tensor& x, std::int64_t points) {
  const Operand in("repeat_per_point", x);
  in.require_channels_last(2);
  return in.apply("repeat", {}, {{"group", points}, {"columns", in.channels()}, {"scale", 1}},
                  {in.shape[0], in.channels(), points});
}

Tensor linear(const Tensor& x, const std::string& name, const LinearOptions& options) {
  const Operand in("linear", x, name);
  in.require_channels_last();
  Shape shape(in.shape.size(), 1);
  shape[0] = options.outputs;
  shape[1] = in.channels();
  const ops::Values weights = declare_weights(in, shape, options.bias, options.init);
  // Slices count too, which keeps the dropout masks of stored runs.
  if (const Index slices = passes::slice_count(shape[0], shape[1]); slices > 1)
    in.graph().tensors_built += slices;
  return in.apply("linear", weights, {{"inputs", shape[1]}, {"outputs", shape[0]}},
                  in.with_channels(shape[0]));
}

Tensor conv2d(const Tensor& x, const std::string& name, const ConvOptions& options) {
  const Operand in("conv2d", x, name);
  in.require_channels_last(4);
  in.require(options.kernel > 0 && options.stride > 0 && options.padding >= 0 &&
                 options.padding <= ir::kMostElements,
             "needs a positive kernel and stride, and no negative padding");
  if (options.kernel == 1 && options.stride == 1 && options.padding == 0)
    return linear(x, name, {options.outputs, options.bias, options.init});
  Shape result = in.with_channels(options.outputs);
  for (const int axis : {2, 3}) {
    const Index room = in.shape[axis] + 2 * options.padding - options.kernel;
    in.require(room >= 0, fmt::format("has a kernel of {}, which is larger than its padded input",
                                      options.kernel));
    result[axis] = room / options.stride + 1;
  }
  const Shape padding(2, options.padding);
  return in.apply(
      "convolution",
      declare_weights(in, {options.outputs, in.channels(), options.kernel, options.kernel},
                      options.bias, options.init),
      {{"size", Shape{in.shape[2], in.shape[3]}},
       {"kernel", Shape(2, options.kernel)},
       {"stride", Shape(2, options.stride)},
       {"dilation", Shape(2, 1)},
       {"padding_before", padding},
       {"padding_after", padding},
       {"inputs", in.channels()},
       {"outputs", options.outputs},
       {"groups", 1}},
      result);
}

Tensor batch_norm(const Tensor& x, const std::string& name) {
  const Operand in("batch_norm", x, name);
  in.require_channels_last();
  const auto declare = [&](const char* suffix, float start, bool trainable) {
    return in.graph().declare({.name = name + suffix,
                               .shape = {in.channels()},
                               .start = {.scale = start},
                               .trainable = trainable});
  };
  in.graph().norms.insert(name);
  return in.apply(
      "batch_norm",
      {declare(".weight", 1, true), declare(".bias", 0, true), declare(".running_mean", 0, false),
       declare(".running_var", 1, false)},
      {{"channels", in.channels()}, {"epsilon", 1e-5}, {"momentum", 0.1}, {"measured", true}},
      in.shape);
}

Tensor relu(const Tensor& x) { return leaky_relu(x, 0); }

Tensor leaky_relu(const Tensor& x, double slope) {
  const Operand in("relu", x);
  in.require(slope >= 0 && std::isfinite(slope), "needs a slope of 0 or more");
  return in.map("relu", {},
                {{"columns", in.has_channels_innermost() ? in.channels() : in.shape.back()},
                 {"slope", slope}});
}

Tensor add(const Tensor& a, const Tensor& b) {
  const Operand left("add", a);
  const Operand right("add", b);
  left.require(left.shape == right.shape,
               "cannot take " + right.describe() + " as well: the shapes differ");
  left.require(left.has_channels_innermost() == right.has_channels_innermost(),
               "needs both operands to have the same layout in memory");
  return left.map("add", {left.id_of(b)}, {});
}

Tensor dropout(const Tensor& x, double probability) {
  const Operand in("dropout", x);
  in.require(probability >= 0 && static_cast<float>(probability) < 1,
             "needs a probability of at least 0 and below 1");
  const bool by_channel = !in.layout.empty();
  return in.map("dropout", {},
                {{"probability", probability},
                 {"key", in.graph().tensors_built},
                 {"channels", by_channel ? in.channels() : in.elements()},
                 {"positions", by_channel ? in.rows() / in.shape[0] : 1}});
}

Tensor max_pool2d(const Tensor& x, const PoolOptions& options) {
  constexpr Index kLargestKernel = 16;  // A byte must be able to name each tap.
  const Operand in("max_pool2d", x);
  in.require_channels_last(4);
  in.require(
      options.kernel > 0 && options.kernel <= kLargestKernel && options.stride > 0 &&
          options.padding >= 0 && options.padding <= options.kernel / 2,
      "needs a kernel of 1 to 16, a positive stride, and padding of at most half the kernel");
  ops::Attributes attributes{{"images", in.shape[0]}, {"channels", in.channels()}};
  Shape result = in.shape;
  for (const int axis : {2, 3}) {
    const Index room = in.shape[axis] + 2 * options.padding - options.kernel +
                       (options.ceil_mode ? options.stride - 1 : 0);
    in.require(room >= 0,
               fmt::format("has too small an input for its kernel of {}", options.kernel));
    // As in PyTorch, the last window must start inside the input.
    const Index last = room / options.stride;
    result[axis] = last * options.stride - options.padding < in.shape[axis] ? last + 1 : last;
    attributes[axis == 2 ? "down" : "across"] =
        Shape{in.shape[axis], result[axis], options.kernel, options.stride, options.padding};
  }
  return in.apply("max_pool", {}, attributes, result);
}

Tensor adaptive_avg_pool2d(const Tensor& x, std::int64_t height, std::int64_t width) {
  const Operand in("adaptive_avg_pool2d", x);
  in.require_channels_last(4);
  const Shape result{in.shape[0], in.channels(), height, width};
  if (result == in.shape) return x;
  const auto stored = [](const Shape& s) { return Shape{s[0], s[2], s[3], s[1]}; };
  return in.apply("mean_pool", {}, {{"from", stored(in.shape)}, {"to", stored(result)}}, result);
}

Tensor max_over(const Tensor& x, int axis) { return reduce("max_over", "max", x, axis); }

Tensor mean_over(const Tensor& x, int axis) { return reduce("mean_over", "sum", x, axis); }

Tensor nearest_neighbours(const Tensor& x, std::int64_t k, std::int64_t first_channel,
                          std::int64_t channels) {
  const Operand in("nearest_neighbours", x);
  in.require_channels_last(3);
  const Index points = in.shape[2];
  const Index compared = channels == 0 ? in.channels() - first_channel : channels;
  in.require(k <= points, fmt::format("cannot find k = {} neighbours among {} points", k, points));
  in.require(k > 0 && k <= kernels::kMostNeighbours,
             fmt::format("needs a k of 1 to 128, not {}", k));
  in.require(first_channel >= 0 && compared > 0 && compared <= in.channels() - first_channel,
             "does not have the channels that it is to compare");
  return in.apply("neighbours", {},
                  {{"clouds", in.shape[0]},
                   {"points", points},
                   {"k", k},
                   {"channels", in.channels()},
                   {"first_channel", first_channel},
                   {"compared", compared}},
                  {in.shape[0], points, k}, false);
}

Tensor edge_features(const Tensor& x, const Tensor& neighbours) {
  const Operand in("edge_features", x);
  in.require_channels_last(3);
  const Index points = in.shape[2];
  ir::Type& indices = in.graph().values[in.id_of(neighbours)].type;
  const Shape& shape = indices.shape;
  in.require(indices.element == ir::Element::i32 && shape.size() == 3 && shape[0] == in.shape[0] &&
                 shape[1] == points,
             fmt::format("needs int32 neighbours of shape [B, {}, k], not {}", points,
                         indices.describe()));
  indices.indices = {points};  // A trainer checks an input against this.
  return in.apply(
      "edge_features", {Access::id(neighbours)},
      {{"clouds", shape[0]}, {"points", points}, {"k", shape[2]}, {"channels", in.channels()}},
      {shape[0], 2 * in.channels(), points, shape[2]});
}

}  // namespace overspill
