// A model as its author built it: operators on tensors that are parameterised by the sample count.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/lanes.hpp"
#include "overspill/model.hpp"

namespace overspill::graph {

using kernels::Index;
using SlotId = std::size_t;
class Tape;

/// No tensor of a tile has more elements than this, which is all that cuDNN can address.
inline constexpr Index kMostElements = (Index{1} << 31U) - 1;

/// The key of a safetensors file's metadata that holds an imported model's description.
inline constexpr const char* kDescriptionKey = "overspill_model";

enum class Layout : std::uint8_t {
  contiguous,
  channels_last,  ///< Axis 1 is stored innermost.
};

Index element_count(const Shape& shape);
/// Such as "[3, 4]".
std::string describe(const Shape& shape);

struct TensorType {
  Shape shape;  ///< For one sample.
  Layout layout = Layout::contiguous;
  DataType data_type = DataType::float32;

  [[nodiscard]] Index elements() const { return element_count(shape); }
  [[nodiscard]] Index channels() const { return shape[1]; }
  /// A sample's rows, when the tensor is seen as [rows, channels].
  [[nodiscard]] Index rows() const { return elements() / channels(); }
  [[nodiscard]] bool channels_innermost() const {
    return layout == Layout::channels_last || rows() == shape[0] || channels() == 1;
  }
  /// Such as "[B, 3, 4]" or "[7B, 3]".
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] TensorType with_channels(Index count) const;
};

struct Distribution {
  enum class Kind : std::uint8_t { constant, uniform, normal };
  Kind kind = Kind::constant;
  float scale = 0;  ///< The constant, the bound or the deviation.
};

/// A floating-point entry of the state_dict.
struct Parameter {
  std::string name;
  Shape shape;
  Layout layout = Layout::contiguous;
  Distribution start;
  bool trainable = true;
  std::size_t group = 0;         ///< Whose hyperparameters it is updated by.
  bool may_be_infinite = false;  ///< As a buffer that holds a mask is.
  /// If there are any, this is a constant of one graph, and no part of the state_dict.
  std::vector<float> values;
};

/// What an operator leaves behind when it has put its forward nodes on a tape.
struct Forward {
  SlotId result = 0;
  /// Given the result's gradient, adds the nodes of the other gradients. It owns the saved slots.
  /// Empty if nothing flows back, or if the result is an operand or came from `Tape::chain`.
  std::function<void(Tape&, SlotId)> backward;
  /// Optional: takes the place of `backward` when the gradient is the sum of two terms.
  std::function<void(Tape&, SlotId, SlotId)> backward_from_terms;
};

using Operator = std::function<Forward(Tape&, const std::vector<SlotId>& operands)>;

struct TensorNode {
  TensorType type;
  std::string layer;  ///< The named layer or input that it is, or that it follows.
  std::vector<std::size_t> operands;
  Operator lower;  ///< Empty for an input.
  /// For an input that is used as indices, the count of what it indexes.
  std::optional<Index> index_limit;
};

struct Graph {
  std::vector<TensorNode> tensors;  ///< Operands come before their users.
  std::vector<std::size_t> inputs;
  std::size_t target_inputs = 0;  ///< The last inputs, which only training reads.
  std::optional<std::size_t> output;
  bool output_is_loss = false;  ///< It is summed over the batch, and there are no labels.
  std::optional<std::size_t> evaluation_output;  ///< If evaluation has tensors of its own.
  std::vector<Parameter> parameters;             ///< Constants come last.
  /// BatchNorm calls that the output does not need. Training runs them for their statistics.
  std::vector<std::size_t> side_norms;
  /// The state_dict's integer entries, each of which counts the calls of a layer in training.
  /// A name is listed once for each call in a step.
  std::vector<std::string> counters;
  /// Other names of layers in weight files: each alias, and the layer that it means.
  std::map<std::string, std::string> aliases;
  /// Further names of entries in the state_dict, which are saved too: each, and the one it means.
  std::map<std::string, std::string> twins;
  std::string description;  ///< What an imported model was parsed from.
  /// The BatchNorm layers that use their running statistics in training too, and leave them alone.
  std::set<std::string> frozen_norms;

  /// The index of the parameter, which is added unless one has its name already.
  std::size_t declare(const Parameter& parameter);
  [[nodiscard]] std::size_t result(bool training) const {
    return training ? output.value() : evaluation_output.value_or(output.value());
  }
  /// By tensor, its uses on the way to `results`, and if `in_training` to the side norms. Each of
  /// those counts as one.
  [[nodiscard]] std::vector<int> count_uses(std::initializer_list<std::size_t> results,
                                            bool in_training) const;
};

/// The runtime's way into the public handles.
struct Access {
  static Graph& graph(const Tensor& tensor) { return *tensor.graph_; }
  static const Graph& graph(const Model& model) { return *model.graph_; }
  static const std::shared_ptr<Graph>& share(const Model& model) { return model.graph_; }
  static TensorNode& node(const Tensor& tensor) { return tensor.graph_->tensors[tensor.id_]; }
  static std::size_t id(const Tensor& tensor) { return tensor.id_; }
  /// Checks the node's size and appends it.
  static Tensor add(const std::shared_ptr<Graph>& graph, TensorNode node);
  /// Applies an operator. Without a `layer` of its own it takes that of its first operand.
  static Tensor apply(const std::vector<Tensor>& operands, TensorType result, Operator lower,
                      const std::string& layer = {});
};

}  // namespace overspill::graph
