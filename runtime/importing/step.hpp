// One step of a model's description. Kernels trust their sizes, so everything is checked here.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "operators/general.hpp"

namespace overspill::importing {

using graph::Index;
using Json = nlohmann::json;

/// Row numbers travel as floats, which are exact this far.
inline constexpr Index kMostTableRows = Index{1} << 24U;

/// What the steps so far have made.
struct Assembly {
  struct Made {
    Tensor tensor;
    bool shared;  ///< The batch has one, not one for each sample.
  };

  Model model;
  std::vector<Made> made;                   ///< The inputs, and then each step's result.
  std::map<std::size_t, bool> is_sliced;    ///< By parameter. None is used in both ways.
  std::vector<std::size_t> measured_norms;  ///< Their tensors, in order.

  [[nodiscard]] graph::Graph& graph() const { return *graph::Access::share(model); }
};

/// A number, or "inf", "-inf" or "nan", which JSON has none for.
float read_real(const Json& value);

class Step {
 public:
  enum class Kind : std::uint8_t { tiled, shared, either, integers };

  Step(Assembly& assembly, const Json& fields);

  void require(bool holds, const std::string& need) const;
  [[nodiscard]] graph::Graph& graph() const { return assembly_.graph(); }
  void note_measured_norm(const Tensor& result) const {
    assembly_.measured_norms.push_back(graph::Access::id(result));
  }

  [[nodiscard]] bool has(const char* key) const { return fields_.contains(key); }
  [[nodiscard]] bool flag(const char* key) const { return fields_.value(key, false); }
  [[nodiscard]] float real(const char* key) const { return read_real(fields_.at(key)); }
  [[nodiscard]] Index size(const char* key, Index least = 1) const;
  [[nodiscard]] Shape sizes(const char* key, Index least = 1) const;
  /// The place of the field's text among `names`.
  [[nodiscard]] int choice(const char* key, std::initializer_list<std::string_view> names) const;
  /// Refuses a product past the size of a tensor.
  [[nodiscard]] Index product(const Shape& factors) const;

  [[nodiscard]] std::size_t operand_count() const { return operands_.size(); }
  [[nodiscard]] bool is_shared(std::size_t which) const { return operands_.at(which).shared; }
  /// Checks an operand's kind, and that its elements are a multiple of `unit`. Returns how many.
  [[nodiscard]] Index units(std::size_t which, Kind kind, Index unit = 1) const;
  /// The same for an operand of exactly this shape.
  void expect(std::size_t which, Kind kind, const Shape& shape) const;
  /// An operand under a type of its size, for the layers that want one.
  [[nodiscard]] Tensor viewed(std::size_t which, graph::TensorType type) const;
  [[nodiscard]] const Tensor& operand(std::size_t which) const {
    return operands_.at(which).tensor;
  }

  /// The id of the parameter that a field names, which has `rows` rows unless that is zero.
  [[nodiscard]] std::size_t parameter(const char* key, Index rows = 0, Index columns = 1,
                                      bool sliced = false) const;

  /// Applies an operator to the first `count` operands, which must be all.
  [[nodiscard]] Assembly::Made apply(std::size_t count, const Shape& shape, graph::Operator lower,
                                     DataType type = DataType::float32) const;
  /// The same on any tensors. Without any, the result is shared.
  [[nodiscard]] Tensor add(const std::vector<Tensor>& operands, Index elements,
                           graph::Operator lower, DataType type = DataType::float32) const;

 private:
  Assembly& assembly_;
  const Json& fields_;
  std::string layer_;
  std::vector<Assembly::Made> operands_;
};

using Operations = std::map<std::string, Assembly::Made (*)(const Step&)>;

/// By the name that a step's "op" gives.
Operations general_steps();
Operations layer_steps();

/// The same bytes under another type.
Tensor retyped(const Tensor& x, graph::TensorType type);

/// `input_order`, if given, lists the first input's axes as they are stored, outermost first.
Model assemble(const std::string& description, const Shape& input_order = {});

}  // namespace overspill::importing
