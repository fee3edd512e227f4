// Each operator says which formats it takes; see ops::Casting. The pass follows autocast: products
// give 16 bits, other nodes keep them until they meet 32, and a gradient is stored as its value is.
// It runs after autodiff, so that a copy in 32 bits is never what the backward pass has to keep.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ops/chain.hpp"
#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

using ir::Storage;
using Results = ops::Casting::Results;

/// What a node may do with each of its operands.
class Rules {
 public:
  Rules(const Graph& graph, const ir::Node& node) : graph_(graph) {
    const auto rule = ops::operator_of(node).casting;
    casting_ = rule != nullptr ? rule({graph, node}) : ops::Casting{Results::wide, node.operands()};
    if (node.needs_fp32) casting_.results = Results::wide;
  }

  [[nodiscard]] Results results() const { return casting_.results; }
  [[nodiscard]] bool is_uniform() const { return casting_.is_uniform; }
  [[nodiscard]] bool may_be_narrow(ValueId id) const {
    return is_real(id) && std::ranges::count(casting_.floats, id) == 0 &&
           (graph_.type(id).is_per_sample() || casting_.is_uniform);
  }
  [[nodiscard]] bool may_write_narrow(ValueId id) const {
    return may_be_narrow(id) && graph_.type(id).is_per_sample() &&
           graph_.type(id).element == ir::Element::f32;
  }

 private:
  [[nodiscard]] bool is_real(ValueId id) const {
    return id != kAbsent && (graph_.type(id).element == ir::Element::f32 ||
                             graph_.type(id).element == ir::Element::boolean);
  }

  const Graph& graph_;
  ops::Casting casting_;
};

class Caster {
 public:
  Caster(Graph& graph, Storage narrow)
      : graph_(graph),
        narrow_(narrow),
        uses_(graph.count_uses()),
        nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (const ir::Node& node : nodes_) formats_.push_back(choose_results(node));
    narrow_what_only_products_read();
    for (std::size_t i = 0; i < nodes_.size(); ++i) write(std::move(nodes_[i]), formats_[i]);
  }

 private:
  [[nodiscard]] bool is_temporary(ValueId id) const {
    return graph_.values[id].role == ir::Role::temporary;
  }
  [[nodiscard]] bool is_mask(ValueId id) const {
    return graph_.type(id).element == ir::Element::boolean || masks_.contains(id);
  }

  /// Logic on masks is arithmetic here, but in PyTorch gives masks again, which widen nothing.
  [[nodiscard]] bool makes_mask(const ir::Node& node) const {
    const auto step = ops::as_step({graph_, node});
    const bool is_logic = step && (step->function == "multiply" ||
                                   (step->function == "affine" && step->a == -1 && step->b == 1));
    return is_logic && std::ranges::all_of(node.inputs, [&](ValueId id) { return is_mask(id); });
  }

  [[nodiscard]] bool reads_only_narrow(const ir::Node& node, const Rules& rules) const {
    Values data = node.inputs;
    std::erase_if(data, [&](ValueId id) { return !rules.may_be_narrow(id) || is_mask(id); });
    return !data.empty() &&
           std::ranges::all_of(data, [&](ValueId id) { return graph_.type(id).is_narrow(); });
  }

  /// Returns the node's own format, which is that of all its operands if it is uniform.
  Storage choose_results(const ir::Node& node) {
    const Rules rules(graph_, node);
    const bool is_narrow = rules.results() == Results::narrow ||
                           (rules.results() == Results::follow && reads_only_narrow(node, rules));
    const Storage own = is_narrow ? narrow_ : Storage::f32;
    if (makes_mask(node)) masks_.insert(node.outputs[0]);
    for (const ValueId id : node.outputs) {
      if (!rules.may_write_narrow(id) || !is_temporary(id)) continue;
      ir::Value& value = graph_.values[id];
      const bool follows_value = value.gradient_of != kAbsent && !rules.is_uniform();
      value.type.storage = follows_value ? graph_.type(value.gradient_of).storage : own;
    }
    return own;
  }

  /// They would round it anyway, so its maker may as well.
  void narrow_what_only_products_read() {
    std::vector<int> others = uses_;
    for (const ir::Gradient& gradient : graph_.gradients) ++others[gradient.value];
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      const Rules rules(graph_, nodes_[i]);
      if (rules.is_uniform()) {
        for (const ValueId id : nodes_[i].inputs) {
          if (formats_[i] == narrow_ && rules.may_be_narrow(id)) --others[id];
        }
        continue;
      }
      for (const ValueId id : nodes_[i].outputs) {
        if (rules.may_write_narrow(id) && is_temporary(id) && others[id] == 0)
          graph_.values[id].type.storage = narrow_;
      }
    }
  }

  ValueId in_format(ValueId id, Storage storage, const ir::Node& reader) {
    if (graph_.type(id).storage == storage) return id;
    // Both passes share a narrow copy, but each makes its own wide one.
    const auto [copy, is_new] = copies_.try_emplace({id, storage == narrow_ || reader.is_forward});
    if (!is_new) return copy->second;
    ir::Type type = graph_.type(id).stored_as(storage);
    type.element = ir::Element::f32;
    copy->second = graph_.add({type}, reader.layer);
    graph_.nodes.push_back({"cast", {}, {id}, {copy->second}, {}, reader.layer, reader.is_forward});
    return copy->second;
  }

  void write(ir::Node node, Storage own) {
    const Rules rules(graph_, node);
    for (ValueId& id : node.inputs) {
      if (id == kAbsent || (rules.may_be_narrow(id) && !rules.is_uniform())) continue;
      id = in_format(id, rules.may_be_narrow(id) ? own : Storage::f32, node);
    }
    std::vector<ir::Node> afterwards;  // What has a slot on the host has 32 bits there.
    for (ValueId& id : node.outputs) {
      if (!rules.is_uniform() || !rules.may_write_narrow(id) || graph_.type(id).storage == own)
        continue;
      const ValueId wide =
          std::exchange(id, graph_.add({graph_.type(id).stored_as(own)}, node.layer));
      afterwards.push_back({"cast", {}, {id}, {wide}, {}, node.layer, node.is_forward});
    }
    graph_.nodes.push_back(std::move(node));
    graph_.nodes.insert(graph_.nodes.end(), afterwards.begin(), afterwards.end());
  }

  Graph& graph_;
  Storage narrow_;
  std::vector<int> uses_;
  std::vector<ir::Node> nodes_;
  std::vector<Storage> formats_;  ///< By node.
  std::set<ValueId> masks_;
  std::map<std::pair<ValueId, bool>, ValueId> copies_;
};

}  // namespace

Graph cast(Graph graph, ir::Storage narrow) {
  if (narrow != Storage::f32) Caster(graph, narrow).run();
  return graph;
}

}  // namespace overspill::passes
