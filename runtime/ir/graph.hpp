// The one form that a model has from the moment it is built or imported until it is cut into tasks.
// It is all plain data. Sizes are for one sample, so a graph serves any batch size.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace overspill {
struct HostTask;
}

namespace overspill::ir {

using Index = std::int64_t;
using Shape = std::vector<Index>;
using ValueId = std::size_t;

/// Holds the place of an optional input or output.
inline constexpr ValueId kAbsent = SIZE_MAX;
/// No tensor of a tile has more elements than this, which is all that cuDNN can address.
inline constexpr Index kMostElements = (Index{1} << 31U) - 1;
/// Nor has a sample's tensor more than this, before it is cut into slabs.
inline constexpr Index kMostUncutElements = Index{1} << 40U;

/// The key of a safetensors file's metadata that holds an imported model's graph.
inline constexpr const char* kGraphKey = "overspill_model";

/// A `boolean` is stored as a float of 0 or 1, so that masks enter arithmetic without a copy.
enum class Element : std::uint8_t { f32, i32, i64, boolean, u8 };
inline constexpr std::array<std::string_view, 5> kElementNames{"f32", "i32", "i64", "bool", "u8"};

/// How an `f32` lies in memory. Only the `cast` pass gives a value 16 bits.
enum class Storage : std::uint8_t { f32, f16, bf16 };
inline constexpr std::array<std::string_view, 3> kStorageNames{"f32", "f16", "bf16"};

/// How many copies of a value a step has. When a node that reads samples writes a value of a wider
/// scope, the first tile writes it and the others add to it in order. That one rule covers the
/// loss, weight gradients and BatchNorm's statistics.
enum class Scope : std::uint8_t {
  sample,
  group,  ///< One for each group of samples that BatchNorm normalises together.
  batch,
};

/// What a value of indices may hold, so that its readers can be timed on made-up ones.
struct IndexRange {
  Index count = 1;  ///< They are the first `count` multiples of `stride`.
  Index stride = 1;
  bool rising = false;  ///< Otherwise they come in any order.
};

Index element_count(const Shape& shape);
/// Throws std::invalid_argument if it is empty or too large, so that no arithmetic on it overflows.
void check_size(const std::string& what, const Shape& shape, Index limit = kMostUncutElements);
/// Such as "[3, 4]".
std::string describe(const Shape& shape);
/// The layout with axis 1 innermost.
Shape channels_last(std::size_t rank);

struct Type {
  Shape shape;
  Element element = Element::f32;
  Scope scope = Scope::sample;
  Shape layout;  ///< The axes in memory, from the outermost. Empty for row-major.
  std::optional<IndexRange> indices;
  Storage storage = Storage::f32;

  static Type of_indices(Shape shape, IndexRange range) {
    return {std::move(shape), Element::i32, Scope::sample, {}, range};
  }

  [[nodiscard]] Index elements() const { return element_count(shape); }
  [[nodiscard]] Index element_bytes() const;
  [[nodiscard]] Index bytes() const { return elements() * element_bytes(); }
  /// Its floats, if each i64 is copied as two of them.
  [[nodiscard]] Index words() const { return elements() * (element == Element::i64 ? 2 : 1); }
  [[nodiscard]] bool is_narrow() const { return storage != Storage::f32; }
  [[nodiscard]] Type stored_as(Storage other) const {
    return {shape, element, scope, layout, indices, other};
  }
  [[nodiscard]] bool is_per_sample() const { return scope == Scope::sample; }
  /// Row-major, with this element type and scope.
  [[nodiscard]] Type reshaped(Shape other) const { return {std::move(other), element, scope}; }

  // For PyTorch's [batch, channels, ...].
  [[nodiscard]] Index channels() const { return shape[1]; }
  /// A sample's rows, when the tensor is seen as [rows, channels].
  [[nodiscard]] Index rows() const { return elements() / channels(); }
  [[nodiscard]] bool has_channels_innermost() const {
    return layout == channels_last(shape.size()) || rows() == shape[0] || channels() == 1;
  }
  /// Such as "[B, 3, 4]" or "[7B, 3]".
  [[nodiscard]] std::string describe() const;
};

/// Every role but the first has a place in the host arena. From `loss` on, a node makes the value.
enum class Role : std::uint8_t {
  temporary,
  input,
  labels,
  class_weights,
  parameter,
  first_moment,
  second_moment,
  loss,
  verdict,  ///< The loss, or infinity if a scaled gradient has overflowed. Updates need it finite.
  prediction,
  output,           ///< One of `Graph::outputs`.
  output_gradient,  ///< The caller's gradient by one of those, which a `yield` node takes back.
  input_gradient,
  handed,    ///< A host task reads it. These two have slots that are their plan's own.
  returned,  ///< A host task writes it.
};

struct Value {
  Type type;
  Role role = Role::temporary;
  std::size_t index = 0;          ///< Which input, output or parameter.
  Index offset = 0;               ///< For a part of a host slot, its first element there.
  ValueId gradient_of = kAbsent;  ///< The value whose gradient it was made as a term of.
  ValueId part_of = kAbsent;      ///< For a slab in a host slot, the value that fills that slot.
};

using Attribute = std::variant<bool, Index, double, std::string, Shape>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The `slabs` pass turns a node into a run of nodes: one for each slab, and the copies for those.
struct Slab {
  Index number = 0;
  Index count = 1;
  bool follows = false;  ///< It is in the same run as the node before it.
  std::size_t adding =
      0;  ///< Its last so many outputs are earlier slabs' too, and it adds to them.
};

/// It reads its inputs as dense memory, in the shape that its attributes give, so a reshape between
/// two nodes is free. Its outputs depend only on its inputs and the step's, so it can be run again.
struct Node {
  std::string op;
  Attributes attributes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> updates;  ///< Changed in place, by a node that reads no samples.
  std::string layer;             ///< The named layer or input that it is, or that it follows.
  bool is_forward = true;        ///< It comes before the loss.
  bool needs_fp32 = false;       ///< Its results have 32 bits, whatever the precision.
  Slab slab;

  /// The inputs, outputs and updates that are present, in that order.
  [[nodiscard]] std::vector<ValueId> operands() const;
};

struct Distribution {
  enum class Kind : std::uint8_t { constant, uniform, normal };
  Kind kind = Kind::constant;
  float scale = 0;  ///< The constant, the bound or the deviation.
};

/// A floating-point entry of the state_dict, or a constant.
struct Parameter {
  std::string name;
  Shape shape;
  bool is_channels_last = false;
  Distribution start;
  bool trainable = true;
  std::size_t group = 0;         ///< Whose hyperparameters it is updated by.
  bool may_be_infinite = false;  ///< As a buffer that holds a mask is.
  /// If there are any, this is a constant of one graph, and no part of the state_dict.
  std::vector<std::byte> constant;
  ValueId value = kAbsent;
};

struct Gradient {
  ValueId of;
  ValueId value;
};

/// A value that the caller reads on the host.
struct Output {
  ValueId value;
  bool takes_gradient = false;  ///< The caller gives one, if it computes the loss.
};

/// Whose libraries a step runs on. They want workspaces of different sizes.
enum class Hardware : std::uint8_t {
  cpu,
  card,
  hopper,  ///< A card of compute capability 9 or more.
};

struct Graph {
  std::deque<Value> values;  ///< References to them last while more are added.
  std::vector<Node> nodes;   ///< Each comes after those that make its inputs.
  std::vector<ValueId> inputs;
  std::vector<std::string> input_names;
  std::size_t target_inputs = 0;               ///< The last inputs, which only training reads.
  std::set<ValueId> inputs_wanting_gradients;  ///< Only for a caller that owns the weights.
  std::vector<Output> outputs;
  ValueId output = kAbsent;     ///< What the loss reads. Absent if the caller computes the loss.
  bool output_is_loss = false;  ///< It is summed over the batch, and there are no labels.
  ValueId evaluation_output = kAbsent;  ///< Of a model for a Trainer. It may be the same value.
  std::vector<Gradient> gradients;      ///< What the last pass hands to the next.

  std::vector<Parameter> parameters;  ///< Constants come last.
  std::set<std::string> norms;        ///< The layers that have a `num_batches_tracked`.
  /// Other names of layers in weight files: each alias, and the layer that it means.
  std::map<std::string, std::string> aliases;
  /// Further names of tied tensors, which are saved too: each, and the parameter's own name.
  std::map<std::string, std::string> tied_names;
  std::string source;       ///< The JSON that an imported model was read from.
  Index tensors_built = 0;  ///< By layers.hpp. The count so far is the key of a dropout's masks.
  std::function<void(const HostTask&)> host_function;  ///< Computes the `host` nodes.
  Hardware hardware = Hardware::cpu;                   ///< Set after the passes, for tiling.

  [[nodiscard]] const Type& type(ValueId id) const { return values[id].type; }
  [[nodiscard]] bool caller_owns_loss() const { return output == kAbsent; }
  /// If so there is no optimiser, and the step ends with the gradients on the host.
  [[nodiscard]] bool caller_owns_weights() const { return evaluation_output == kAbsent; }
  /// Throws std::invalid_argument if it is empty or too large. `place` is for that message.
  ValueId add(Value value, const std::string& place);
  ValueId add_input(const std::string& name, Type type);
  /// The parameter's value. It is added unless one has its name already.
  ValueId declare(Parameter parameter, Element element = Element::f32);
  /// By value, how many nodes read it. The outputs count as one more.
  [[nodiscard]] std::vector<int> count_uses() const;
};

/// Throws std::logic_error unless each temporary is made once, before it is read.
void check_structure(const Graph& graph);

/// A line for each node, and before it one for each value from outside that it is first to read.
std::string print(const Graph& graph);

}  // namespace overspill::ir
