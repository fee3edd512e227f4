// `chain` runs several element-wise steps in one trip through memory. Only the `chaining` pass
// makes it, after the gradients.
//
// `steps` names them, and `operands` has two numbers for each: the inputs count first, and then the
// steps. `stored` has the step behind each output. `sizes` are a sample's axes, and each input has
// a bit in `marks` for each axis that it follows, the innermost lowest. `a2` is step 2's parameter.
#include "ops/chain.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::Chain;
using Names = std::initializer_list<std::string_view>;

const Names kUnaryNames{"affine", "clamp",   "clip",     "power", "exp",   "log",
                        "tanh",   "sigmoid", "softplus", "silu",  "gelu",  "gelu_tanh",
                        "erf",    "abs",     "sin",      "cos",   "floor", "round",
                        "asin",   "acos",    "atan",     "expm1", "log1p"};
const Names kBinaryNames{"add", "subtract", "multiply", "greater", "equal", "keep"};
constexpr std::string_view kGradient = "_gradient";

Shape turns_of(const Shape& sizes, const Shape& marks) {
  Shape turns;
  Index distance = 1;
  for (std::size_t i = sizes.size(); i-- > 0; distance *= sizes[i]) {
    if (sizes[i] > 1 && (marks[i] != 0) != (turns.size() % 2 == 0)) turns.push_back(distance);
  }
  return turns;
}

/// For each input and then each step, where an element keeps it. Empty if the slots do not suffice.
std::vector<std::uint8_t> assign_slots(std::size_t inputs, const Shape& operands) {
  std::vector<std::uint8_t> slots;
  for (std::size_t number = 0; number < inputs + operands.size() / 2; ++number) {
    std::array<bool, Chain::kSlots> taken{};
    for (std::size_t earlier = 0; earlier < number; ++earlier) {
      taken.at(slots[earlier]) |=
          number < inputs ||
          std::count(operands.begin() + 2 * (number - inputs + 1), operands.end(), earlier) > 0;
    }
    const auto* free = std::find(taken.begin(), taken.end(), false);
    if (free == taken.end()) return {};
    slots.push_back(static_cast<std::uint8_t>(free - taken.begin()));
  }
  return slots;
}

/// The axes that all these inputs can be walked by. Empty if there are none, or too many.
Shape common_sizes(const std::vector<ChainOperand>& inputs, Index elements) {
  std::set<Index> distances{elements};
  for (const ChainOperand& input : inputs) distances.insert(input.turns.begin(), input.turns.end());
  if (elements > 1) distances.erase(1);
  Shape sizes;
  Index inner = 1;
  for (const Index distance : distances) {
    if (distance % inner != 0) return {};
    sizes.insert(sizes.begin(), distance / std::exchange(inner, distance));
  }
  return sizes.size() <= Chain::kMostAxes ? sizes : Shape();
}

Index marks_of(const ChainOperand& input, const Shape& sizes) {
  Index marks = 0;
  Index distance = 1;
  for (std::size_t axis = 0; axis < sizes.size(); distance *= sizes[sizes.size() - ++axis]) {
    const auto passed =
        std::ranges::count_if(input.turns, [&](Index at) { return at <= distance; });
    if (passed % 2 == 0) marks |= Index{1} << axis;
  }
  return marks;
}

void add_input(Chain& chain, const Launch& k, std::size_t place) {
  const Index marks = k.sizes("marks", 0)[place];
  Chain::Input& input = chain.inputs[chain.input_count++];
  input.x = k.from(place);
  input.is_dense = marks + 1 == Index{1} << chain.axis_count;
  Index stride = 1;
  for (int axis = 0; axis < chain.axis_count; ++axis) {
    if ((marks >> axis & 1) == 0) continue;
    input.strides[axis] = static_cast<std::uint32_t>(stride);
    stride *= chain.axes[axis].size;
  }
  input.sample_stride = k.type(place).is_per_sample() ? stride : 0;
}

Chain::Step step_named(std::string_view name, const Launch& k, int number) {
  const auto parameter = [&](const std::string& letter) {
    const auto found = k.node.attributes.find(letter + std::to_string(number));
    return found != k.node.attributes.end() ? std::get<double>(found->second) : 0;
  };
  const auto a = static_cast<float>(parameter("a"));
  if (name == "dropout")
    return {.kind = Chain::Kind::dropout,
            .mask = dropout_mask(k, static_cast<Index>(parameter("b")), a)};
  if (const auto* found = std::ranges::find(kBinaryNames, name); found != kBinaryNames.end())
    return {Chain::Kind::binary, static_cast<kernels::BinaryOp>(found - kBinaryNames.begin())};
  const bool is_gradient = name.ends_with(kGradient);
  if (is_gradient) name.remove_suffix(kGradient.size());
  const auto op =
      static_cast<kernels::UnaryOp>(std::ranges::find(kUnaryNames, name) - kUnaryNames.begin());
  return {.kind = is_gradient ? Chain::Kind::gradient : Chain::Kind::function,
          .function = {op, a, static_cast<float>(parameter("b"))}};
}

/// `node` is the launch's own, or says the same as a chain.
void launch_chain(const Launch& own, const ir::Node& node) {
  const auto address = [&](ValueId id) { return own.address(id); };
  std::vector<std::byte*> addresses;
  std::ranges::transform(node.operands(), std::back_inserter(addresses), address);
  const Launch k{{own.graph, node}, own.launcher, own.step, addresses, {},
                 own.first_sample,  own.samples};
  Chain chain{k.copies(k.result()), k.result().elements()};
  const Shape& sizes = k.sizes("sizes");
  for (std::size_t i = sizes.size(); i-- > 0;)
    chain.axes[chain.axis_count++] = {sizes[i], kernels::Divisor(sizes[i])};
  for (std::size_t i = 0; i < node.inputs.size(); ++i) add_input(chain, k, i);
  const Shape& operands = k.sizes("operands", 0);
  const std::vector<std::uint8_t> slots = assign_slots(node.inputs.size(), operands);
  std::istringstream names(std::get<std::string>(node.attributes.at("steps")));
  for (std::string name; names >> name; ++chain.step_count) {
    const std::size_t number = chain.step_count;
    Chain::Step& step = chain.steps[number] = step_named(name, k, chain.step_count);
    step.first = slots[operands[2 * number]];
    step.second = slots[operands[2 * number + 1]];
    step.result = slots[node.inputs.size() + number];
  }
  const Shape& stored = k.sizes("stored", 0);
  for (std::size_t i = 0; i < stored.size(); ++i) chain.steps[stored[i]].y = k.to(i);
  k(chain);
}

void run_chain(const Launch& k) { launch_chain(k, k.node); }

MaybeRegion chain_region(const NodeView& n, const MaybeWish& wish) {
  const Shape& sizes = n.extents("sizes");
  std::vector<Shape> marks;
  for (const Index bits : n.sizes("marks", 0)) {
    Shape& own = marks.emplace_back();
    for (std::size_t axis = sizes.size(); axis-- > 0;) own.push_back(bits >> axis & 1);
  }
  marks.resize(marks.size() + n.node.outputs.size(), Shape(sizes.size(), 1));
  const Nest nest(sizes, marks, wish);
  if (!nest.region()) return std::nullopt;
  const Cut cut = nest.region()->operands.back().cut;
  // A mask counts its elements from one place on.
  const bool drops =
      std::get<std::string>(n.node.attributes.at("steps")).find("dropout") != std::string::npos;
  if (drops && cut.blocks > 1) return std::nullopt;
  return nest.with([drops, row = n.result().elements() / cut.rows](Attributes& slab,
                                                                   const Shape& own, Range rows) {
    slab["sizes"] = own;
    if (drops) slab["first_index"] = rows.begin * row;
  });
}

}  // namespace

kernels::UnaryOp unary_op(const NodeView& n) {
  return static_cast<kernels::UnaryOp>(n.choice("function", kUnaryNames));
}

kernels::BinaryOp binary_op(const NodeView& n) {
  return static_cast<kernels::BinaryOp>(n.choice("function", kBinaryNames));
}

std::optional<ChainStep> as_step(const NodeView& n) {
  const std::string& op = n.node.op;
  const auto function = [&] { return std::get<std::string>(n.node.attributes.at("function")); };
  if (op == "function") return {{function(), {{n.in(0)}}, n.real("a"), n.real("b"), n.out()}};
  if (op == "function_gradient")
    return {
        {function().append(kGradient), {{n.in(0)}, {n.in(1)}}, n.real("a"), n.real("b"), n.out()}};
  if (op == "cast") return {{"affine", {{n.in(0)}}, 1, 0, n.out()}};
  if (op == "add") return {{"add", {{n.in(0)}, {n.in(1)}}, 0, 0, n.out()}};
  if (op == "dropout" && n.size("positions") == 1)
    return {{"dropout",
             {{n.in(0)}},
             n.real("probability"),
             static_cast<double>(n.size("key", 0)),
             n.out()}};
  if (op == "repeat") {
    const Shape sizes{n.type(0).elements() / n.extent("columns"), n.extent("group"),
                      n.extent("columns")};
    return {{"affine", {{n.in(0), turns_of(sizes, {1, 0, 1})}}, n.real("scale"), 0, n.out()}};
  }
  if (op != "combine" || n.type(0).element == Element::i64) return std::nullopt;
  return {{function(),
           {{n.in(0), turns_of(n.extents("sizes"), n.sizes("first", 0))},
            {n.in(1), turns_of(n.extents("sizes"), n.sizes("second", 0))}},
           0,
           0,
           n.out()}};
}

std::optional<ir::Node> join_steps(std::span<const ChainStep> steps, Index elements,
                                   const std::function<bool(ValueId)>& is_stored) {
  if (steps.size() > Chain::kMostSteps) return std::nullopt;
  std::vector<ChainOperand> inputs;
  std::vector<ChainOperand> results;
  for (const ChainStep& step : steps) {
    for (const ChainOperand& operand : step.operands) {
      if (std::ranges::count(inputs, operand) + std::ranges::count(results, operand) == 0)
        inputs.push_back(operand);
    }
    results.push_back({step.result});
  }
  std::vector<ChainOperand> all = inputs;
  all.insert(all.end(), results.begin(), results.end());
  ir::Node node{"chain"};
  std::string names;
  Shape operands;
  Shape stored;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const ChainStep& step = steps[i];
    names += (i > 0 ? " " : "") + step.function;
    for (const ChainOperand& operand : {step.operands.front(), step.operands.back()})
      operands.push_back(std::ranges::find(all, operand) - all.begin());
    if (step.a != 0) node.attributes["a" + std::to_string(i)] = step.a;
    if (step.b != 0) node.attributes["b" + std::to_string(i)] = step.b;
    if (!is_stored(step.result)) continue;
    stored.push_back(static_cast<Index>(i));
    node.outputs.push_back(step.result);
  }
  const Shape sizes = common_sizes(inputs, elements);
  if (sizes.empty() || assign_slots(inputs.size(), operands).empty()) return std::nullopt;
  Shape marks;
  for (const ChainOperand& input : inputs) {
    node.inputs.push_back(input.value);
    marks.push_back(marks_of(input, sizes));
  }
  node.attributes.insert({{"steps", names},
                          {"operands", operands},
                          {"stored", stored},
                          {"sizes", sizes},
                          {"marks", marks}});
  return node;
}

void run_step(const Launch& k) {
  const std::array steps{as_step(k).value()};
  launch_chain(
      k, join_steps(steps, k.result().elements(), [](ValueId /*id*/) { return true; }).value());
}

Operators chain_ops() { return {{"chain", run_chain, chain_region}}; }

}  // namespace overspill::ops
