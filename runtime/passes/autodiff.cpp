#include <algorithm>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

class Differentiator final : public ops::Backward {
 public:
  Differentiator(Graph& target, const Values& wanted)
      : Backward(target),
        nodes_(target.nodes),
        asked_(wanted.begin(), wanted.end()),
        wanted_(asked_) {
    is_forward = false;
    for (const ir::Node& node : nodes_) {
      for (const ValueId id : node.outputs) makers_[id] = &node;
      for (const ValueId id : node.inputs) first_readers_.try_emplace(id, &node);
      if (ops::operator_of(node).gradient == nullptr || NodeView(graph, node).flag("detached") ||
          std::none_of(node.inputs.begin(), node.inputs.end(),
                       [&](ValueId id) { return wanted_.contains(id); }))
        continue;
      for (const ValueId id : node.outputs) {
        if (type(id).element == ir::Element::f32) wanted_.insert(id);
      }
    }
  }

  void run() {
    for (const ir::Gradient& given : std::exchange(graph.gradients, {}))
      add_gradient(given.of, given.value);
    const auto has_gradient = [&](ValueId id) { return terms_.contains(id); };
    const auto finish = [&](ValueId id) {
      if (has_gradient(id) && asked_.erase(id) > 0) graph.gradients.push_back({id, gradient(id)});
    };
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      const ir::Node& node = nodes_[i];
      act_for(node);
      const auto rule = ops::operator_of(node).gradient;
      if (rule != nullptr && std::any_of(node.outputs.begin(), node.outputs.end(), has_gradient))
        rule({graph, node}, *this);
      for (const ValueId id : node.inputs) {
        if (first_readers_[id] == &node) finish(id);
      }
    }
    for (const ValueId id : Values(asked_.begin(), asked_.end()))
      finish(id);  // Those that no node reads.
  }

  [[nodiscard]] bool wants_gradient(ValueId id) const override { return wanted_.contains(id); }

  /// Two terms for each sample wait, since a rule may be able to add them on its way.
  void add_gradient(ValueId id, ValueId term) override {
    if (!wants_gradient(id)) return;
    if (terms_.contains(id)) gradient(id);
    terms_[id].push_back(noted(term, id));
    if (!type(id).is_per_sample()) gradient(id);
  }

  [[nodiscard]] Values terms(ValueId id) const override { return terms_.at(id); }

  ValueId gradient(ValueId id) override {
    Values& own = terms_.at(id);
    if (own.size() == 2) own = {noted(add("add", own, {}, {type(id)}), id)};
    return own.front();
  }

  [[nodiscard]] const ir::Node& maker(ValueId id) const override { return *makers_.at(id); }

 private:
  /// A term that is passed on stays that of the first value.
  ValueId noted(ValueId term, ValueId of) {
    if (graph.values[term].gradient_of == kAbsent) graph.values[term].gradient_of = of;
    return term;
  }

  const std::vector<ir::Node> nodes_;  ///< A copy, since the graph's move as more are added.
  std::set<ValueId> asked_;            ///< And not yet listed.
  std::set<ValueId> wanted_;           ///< Those too, and all that depend on them.
  std::map<ValueId, const ir::Node*> makers_;
  std::map<ValueId, const ir::Node*> first_readers_;
  std::map<ValueId, Values> terms_;
};

}  // namespace

Graph differentiate(Graph graph, const Values& wanted) {
  Differentiator(graph, wanted).run();
  return prune(std::move(graph));
}

}  // namespace overspill::passes
