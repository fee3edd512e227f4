// An operator is a name and a few plain functions of a node. docs/architecture.md shows how to add
// one.
#pragma once

#include <span>
#include <string_view>
#include <tuple>

#include "ir/graph.hpp"
#include "kernels/call.hpp"
#include "overspill/plan.hpp"

namespace overspill::ops {

using ir::Attributes;
using ir::Element;
using ir::Index;
using ir::kAbsent;
using ir::Scope;
using ir::Type;
using ir::ValueId;
using Types = std::vector<Type>;
using Values = std::vector<ValueId>;

/// The slope at which an activation changes nothing.
inline constexpr double kNoActivation = 1;

/// What an operator takes as an input. Floats include booleans.
enum Accepts : std::uint8_t {
  kPerSample = 1,
  kPerBatch = 2,
  kFloats = 4,
  kInt64 = 8,
  kInt32 = 16,
  kSampleFloats = kPerSample | kFloats,
  kWeights = kPerBatch | kFloats,
  kAnyFloats = kPerSample | kPerBatch | kFloats,
  kAnyNumbers = kAnyFloats | kInt64,
};

/// A node in its graph. Kernels trust their sizes and a model file may say anything, so each reader
/// checks what it returns, and throws std::invalid_argument naming the node.
class NodeView {
 public:
  NodeView(const ir::Graph& whole, const ir::Node& own) : graph(whole), node(own) {}

  [[noreturn]] void refuse(const std::string& problem) const;
  void require(bool holds, const char* problem) const {
    if (!holds) refuse(problem);
  }

  [[nodiscard]] Index size(std::string_view key, Index least = 1) const;
  [[nodiscard]] const Shape& sizes(std::string_view key, Index least = 1) const;
  /// The same for counts of elements, which may be as large as an uncut sample's.
  [[nodiscard]] Index extent(std::string_view key, Index least = 1) const;
  [[nodiscard]] const Shape& extents(std::string_view key, Index least = 1) const;
  /// For an attribute that only a slab has.
  [[nodiscard]] Index or_zero(std::string_view key) const {
    return node.attributes.contains(key) ? integer(key) : 0;
  }
  [[nodiscard]] Index integer(std::string_view key) const;
  [[nodiscard]] float real(std::string_view key) const;
  /// False if there is no such attribute.
  [[nodiscard]] bool flag(std::string_view key) const;
  /// The place of the attribute's text among `names`.
  [[nodiscard]] int choice(std::string_view key,
                           std::initializer_list<std::string_view> names) const;
  /// Of the activation that has been fused in, or kNoActivation.
  [[nodiscard]] float slope() const;
  /// How many nodes the `bundling` pass has joined in this one.
  [[nodiscard]] std::size_t items() const {
    return node.attributes.contains("items") ? size("items") : 1;
  }
  /// An attribute that becomes a list when nodes are joined.
  [[nodiscard]] Index of_item(std::string_view key, std::size_t item) const {
    return items() > 1 ? sizes(key, 0)[item] : size(key, 0);
  }
  /// Refuses a product past the size of an uncut tensor.
  [[nodiscard]] Index product(const Shape& factors) const;

  /// kAbsent past the last.
  [[nodiscard]] ValueId in(std::size_t i) const {
    return i < node.inputs.size() ? node.inputs[i] : kAbsent;
  }
  [[nodiscard]] ValueId out(std::size_t i = 0) const {
    return i < node.outputs.size() ? node.outputs[i] : kAbsent;
  }
  [[nodiscard]] bool has(std::size_t input) const { return in(input) != kAbsent; }
  [[nodiscard]] const Type& type(std::size_t input) const;
  [[nodiscard]] const Type& result() const { return graph.type(out()); }
  /// Checks an input's kind, and that its elements are a multiple of `unit`. Returns how many.
  [[nodiscard]] Index units(std::size_t input, int accepts, Index unit = 1) const;
  /// The same for an input of exactly this size.
  void expect(std::size_t input, int accepts, const Shape& shape) const;

  const ir::Graph& graph;
  const ir::Node& node;

 private:
  template <class Wanted>
  const Wanted& attribute(std::string_view key) const;
};

/// A rank's part in one step.
struct Share {
  Index first_sample = 0;  ///< In the batch of all ranks.
  bool is_first = true;    ///< It is rank 0.
  bool is_idle =
      false;  ///< The batch has no sample for it, so those that it runs on count nothing.
};

/// What may change from one step to the next without a new plan.
struct StepInputs {
  std::int64_t number = 1;  ///< From 1.
  std::uint64_t seed = 0;
  std::vector<ParameterGroup> groups{{}};  ///< The last also serves all later ones.
  double label_smoothing = 0;
  double inverse_label_weight = 1;  ///< One over the summed weights of the batch's labels.
  double loss_scale = 1;
  std::int64_t skipped = 0;  ///< Earlier steps that made no update, which Adam does not count.
  Share share;
};

/// One run of a node, on a tile of samples.
struct Launch : NodeView {
  kernels::Launcher& launcher;
  const StepInputs& step;
  std::span<std::byte* const> addresses;  ///< Of `ir::Node::operands`.
  kernels::Workspace workspace;
  Index first_sample = 0;
  Index samples = 0;
  kernels::Range group{0, 1};  ///< The samples that BatchNorm joins these with.

  /// Null for kAbsent.
  [[nodiscard]] std::byte* address(ValueId id) const;
  /// An input or an output that may have 16 bits. Only an operator with a `casting` rule gets one.
  [[nodiscard]] kernels::Reals from(std::size_t input) const { return reals(in(input)); }
  [[nodiscard]] kernels::MutableReals to(std::size_t output = 0) const {
    return reals(out(output));
  }
  [[nodiscard]] kernels::MutableReals reals(ValueId id) const;
  /// The same for any other. Throws std::logic_error if it has 16 bits after all.
  [[nodiscard]] std::byte* plain_address(ValueId id) const;
  template <class Number = float>
  [[nodiscard]] Number* x(std::size_t input) const {
    return reinterpret_cast<Number*>(plain_address(in(input)));
  }
  template <class Number = float>
  [[nodiscard]] Number* y(std::size_t output = 0) const {
    return reinterpret_cast<Number*>(plain_address(out(output)));
  }
  [[nodiscard]] float* updated(std::size_t i) const {
    return reinterpret_cast<float*>(address(node.updates[i]));
  }
  [[nodiscard]] float* scratch() const { return static_cast<float*>(workspace.data); }
  /// How many times this run has the type's elements: once for each sample, or just once.
  [[nodiscard]] Index copies(const Type& type) const { return type.is_per_sample() ? samples : 1; }
  [[nodiscard]] Index count(const Type& type) const { return copies(type) * type.elements(); }
  /// Whether an earlier tile or slab has already written the last output.
  [[nodiscard]] bool accumulate() const {
    const Scope scope = graph.type(node.outputs.back()).scope;
    const Index earlier = scope == Scope::batch   ? first_sample
                          : scope == Scope::group ? earlier_in_group()
                                                  : 0;
    return earlier > 0 || node.slab.adding > 0;
  }
  /// The samples before these in their group, which have written its outputs already.
  [[nodiscard]] Index earlier_in_group() const { return first_sample - group.begin; }
  void operator()(const kernels::Call& call) const { launcher.launch(call); }
};

inline kernels::Format format_of(const Type& type) {
  return static_cast<kernels::Format>(type.storage);
}

/// Appends nodes to a graph.
class Builder {
 public:
  explicit Builder(ir::Graph& target) : graph(target) {}

  /// Without `types`, the operator infers them.
  Values add_all(std::string op, Values inputs, Attributes attributes, Types types = {});
  /// Returns the first output.
  ValueId add(std::string op, Values inputs, Attributes attributes = {}, Types types = {}) {
    return add_all(std::move(op), std::move(inputs), std::move(attributes), std::move(types)).at(0);
  }
  /// Gives the last node's first output another shape and layout.
  void shape_last(const Shape& shape, const Shape& layout);
  /// A node that makes values which exist already.
  void add_maker(std::string op, Values inputs, Attributes attributes, Values outputs);
  void add_update(std::string op, Values inputs, Attributes attributes, Values updates);
  [[nodiscard]] const Type& type(ValueId id) const { return graph.type(id); }

  /// Later nodes stand in for this one, or for its gradient.
  void act_for(const ir::Node& node) {
    layer = node.layer;
    needs_fp32 = node.needs_fp32;
  }

  ir::Graph& graph;
  std::string layer;
  bool is_forward = true;
  bool needs_fp32 = false;
};

/// Where an operator's gradient rule writes its nodes, and hands back its inputs' gradients.
class Backward : public Builder {
 public:
  using Builder::Builder;
  virtual ~Backward() = default;

  [[nodiscard]] virtual bool wants_gradient(ValueId id) const = 0;
  /// Adds `term` to the value's gradient, if it wants one.
  virtual void add_gradient(ValueId id, ValueId term) = 0;
  /// One or two values, which sum to its gradient.
  [[nodiscard]] virtual Values terms(ValueId id) const = 0;
  /// Their sum, of which there must be one.
  virtual ValueId gradient(ValueId id) = 0;
  [[nodiscard]] virtual const ir::Node& maker(ValueId id) const = 0;

  /// If `id` wants a gradient, adds a node whose one output is a term of it.
  void emit(ValueId id, std::string op, Values inputs, Attributes attributes = {}) {
    if (wants_gradient(id))
      add_gradient(id, add(std::move(op), std::move(inputs), std::move(attributes), {type(id)}));
  }
};

/// For one sample.
struct Cost {
  double flops = 0;
  Index gathered_bytes = 0;  ///< Read again and again from its inputs, by index.
  bool is_product = false;   ///< A library runs it, on tensor cores if its operands have 16 bits.
};

/// What the `cast` pass may do with a node's operands for each sample. Without such a rule, all
/// have 32 bits.
struct Casting {
  enum class Results : std::uint8_t {
    follow,  ///< They have 16 bits if the inputs all have.
    narrow,
    wide,
  };
  Results results = Results::follow;
  Values floats;            ///< The operands that keep 32 bits in any case.
  bool is_uniform = false;  ///< The others must have one format, as must any weights that it reads.
};
/// For a kernel that takes each operand in any format.
Casting any_format(const NodeView& n);
/// For a product of the first two inputs.
Casting product_format(const NodeView& n);

struct Region;
struct Wish;

/// Marks an operator whose second output is left out if nothing reads it.
struct OptionalMask {};

struct Operator {
  /// Takes any of the rules below, in any order. Each is known by its type.
  template <class... Rules>
  Operator(const char* own_name, Rules... rules) : name(own_name) {
    auto all = std::tie(infer, decompose, gradient, run, workspace, cost, casting, region, stages);
    const auto set = [&]<class Rule>(Rule rule) {
      if constexpr (!std::is_same_v<Rule, OptionalMask>) std::get<Rule&>(all) = rule;
    };
    (set(rules), ...);
    has_optional_mask = (std::is_same_v<Rules, OptionalMask> || ...);
  }

  std::string_view name;
  /// Checks the node and gives its outputs' types. Only operators that have it can be in a model.
  Types (*infer)(const NodeView&) = nullptr;
  /// Adds simpler nodes, and returns what replaces the output, or kAbsent to keep the node.
  ValueId (*decompose)(const NodeView&, Builder&) = nullptr;
  void (*gradient)(const NodeView&, Backward&) = nullptr;
  void (*run)(const Launch&) = nullptr;
  /// Bytes, for a tile. More samples must never need less.
  Index (*workspace)(const NodeView&, Index samples) = nullptr;
  Cost (*cost)(const NodeView&) = nullptr;
  Casting (*casting)(const NodeView&) = nullptr;
  /// How to cut it into slabs, in the way that is wished for or else in its own; see region.hpp.
  std::optional<Region> (*region)(const NodeView&, const std::optional<Wish>&) = nullptr;
  /// Adds nodes that can be cut and that make the same outputs, or returns false to keep the node.
  bool (*stages)(const NodeView&, Builder&) = nullptr;
  bool has_optional_mask = false;
};
using Operators = std::vector<Operator>;

/// Null if there is none of that name.
const Operator* find_operator(std::string_view name);
const Operator& operator_of(const ir::Node& node);

/// Checks the graph's structure, and each node's inputs and outputs against its operator.
void check(const ir::Graph& graph);

/// `attributes`, with `more` added or put in place of those of the same names.
Attributes with(const Attributes& attributes, Attributes more);

}  // namespace overspill::ops
