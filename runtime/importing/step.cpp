#include "importing/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace overspill::importing {

using graph::Access;

float read_real(const Json& value) {
  if (value == "inf") return INFINITY;
  if (value == "-inf") return -INFINITY;
  return value == "nan" ? NAN : value.get<float>();
}

Tensor retyped(const Tensor& x, graph::TensorType type) {
  return Access::apply({x}, std::move(type), [](graph::Tape&, const operators::Operands& in) {
    return graph::Forward{in[0], {}};
  });
}

Step::Step(Assembly& assembly, const Json& fields)
    : assembly_(assembly), fields_(fields), layer_(fields.at("layer")) {
  for (const Index id : sizes("in", 0)) {
    require(id < std::ssize(assembly.made), "reads a tensor that comes after it");
    operands_.push_back(assembly.made[id]);
  }
}

void Step::require(bool holds, const std::string& need) const {
  if (holds) return;
  throw std::invalid_argument(
      fmt::format("{:.100} at {:.200} {}", fields_.at("op").get<std::string>(), layer_, need));
}

Index Step::size(const char* key, Index least) const {
  const Json& value = fields_.at(key);
  require(value.is_number_integer() && value >= least && value <= graph::kMostElements,
          fmt::format("has a bad '{}'", key));
  return value;
}

Shape Step::sizes(const char* key, Index least) const {
  Shape values = fields_.at(key);
  for (const Index value : values)
    require(value >= least && value <= graph::kMostElements, fmt::format("has a bad '{}'", key));
  return values;
}

int Step::choice(const char* key, std::initializer_list<std::string_view> names) const {
  const auto* found = std::find(names.begin(), names.end(), fields_.at(key).get<std::string>());
  require(found != names.end(), fmt::format("has an unknown '{}'", key));
  return static_cast<int>(found - names.begin());
}

Index Step::product(const Shape& factors) const {
  Index result = 1;
  for (const Index factor : factors) {
    require(factor >= 1 && factor <= graph::kMostElements / result,
            "would hold no elements, or 2^31 or more for one sample");
    result *= factor;
  }
  return result;
}

Index Step::units(std::size_t which, Kind kind, Index unit) const {
  require(which < operands_.size(), "has too few operands");
  const graph::TensorType& type = Access::node(operand(which)).type;
  require((type.data_type == DataType::int32) == (kind == Kind::integers) &&
              (kind == Kind::either || is_shared(which) == (kind == Kind::shared)),
          "has an operand of the wrong kind");
  require(type.elements() % unit == 0, "has an operand of the wrong size");
  return type.elements() / unit;
}

void Step::expect(std::size_t which, Kind kind, const Shape& shape) const {
  require(units(which, kind, product(shape)) == 1, "has an operand of the wrong size");
}

Tensor Step::viewed(std::size_t which, graph::TensorType type) const {
  expect(which, Kind::tiled, type.shape);
  Tensor view = retyped(operand(which), std::move(type));
  Access::node(view).layer = layer_;
  return view;
}

std::size_t Step::parameter(const char* key, Index rows, Index columns, bool sliced) const {
  const auto id = static_cast<std::size_t>(size(key, 0));
  require(id < graph().parameters.size(), "names a parameter that there is not");
  const graph::Parameter& named = graph().parameters[id];
  require(rows == 0 || (!named.shape.empty() && named.shape[0] == rows &&
                        graph::element_count(named.shape) == rows * columns),
          fmt::format("cannot take {}, which is {}", named.name, graph::describe(named.shape)));
  require(assembly_.is_sliced.emplace(id, sliced).first->second == sliced,
          fmt::format("cannot take {} both whole and in slices: a weight over 32 MiB that a linear "
                      "layer or an embedding uses can serve only those",
                      named.name));
  return id;
}

Assembly::Made Step::apply(std::size_t count, const Shape& shape, graph::Operator lower,
                           DataType type) const {
  require(count == operands_.size(), "has too many operands");
  std::vector<Tensor> tensors;
  bool shared = true;
  for (const Assembly::Made& one : operands_) {
    tensors.push_back(one.tensor);
    shared = shared && one.shared;
  }
  return {add(tensors, product(shape), std::move(lower), type), shared};
}

Tensor Step::add(const std::vector<Tensor>& operands, Index elements, graph::Operator lower,
                 DataType type) const {
  const graph::TensorType flat{.shape = {1, elements}, .data_type = type};
  graph::TensorNode node{.type = flat, .layer = layer_, .lower = std::move(lower)};
  for (const Tensor& tensor : operands) node.operands.push_back(Access::id(tensor));
  return Access::add(Access::share(assembly_.model), std::move(node));
}

}  // namespace overspill::importing
