// Each rank runs the same graph on its share of the batch. This adds the collectives that make the
// shares one batch. It looks at nothing that a budget or a share's size could change, so all ranks
// issue them in one order.
#include <algorithm>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

ir::Type floats_of_batch(Index count) { return {{count}, ir::Element::f32, ir::Scope::batch}; }

Builder builder_beside(Graph& graph, const ir::Node& node) {
  Builder b(graph);
  b.layer = node.layer;
  b.is_forward = node.is_forward;
  return b;
}

/// Gathers a norm's moments or gradient sums as soon as they are made, and joins them where they
/// are first needed. The gradients of its weights keep to the rank's own sums, and are reduced
/// later.
class NormExchanges {
 public:
  NormExchanges(Graph& graph, Index ranks, bool in_groups)
      : graph_(graph), ranks_(ranks), in_groups_(in_groups) {}

  void run() {
    std::vector<ir::Node> nodes = std::exchange(graph_.nodes, {});
    for (const ir::Node& node : nodes) {
      if (node.op.ends_with("_moments") || node.op.ends_with("gradient_sums"))
        totals_[node.outputs.back()].are_moments = node.op.ends_with("_moments");
      for (const ValueId id : node.inputs) {
        if (needs_whole(node, id)) totals_[id].rows = NodeView(graph_, node).size("rows");
      }
    }
    for (ir::Node& node : nodes) {
      const Builder b = builder_beside(graph_, node);
      for (ValueId& id : node.inputs) {
        if (!needs_whole(node, id)) continue;
        const bool is_running = node.op == "norm_running_update";
        if (is_running) node.attributes["is_unbiased"] = true;
        id = joined(b, id).at(is_running ? 1 : 0);
      }
      const Values outputs = graph_.nodes.emplace_back(std::move(node)).outputs;
      for (const ValueId id : outputs) {
        if (totals_.contains(id) && totals_[id].rows > 0) gather(b, id);
      }
    }
  }

 private:
  struct Total {
    bool are_moments = false;
    Index rows = 0;  ///< Of a sample. Zero if nothing needs other ranks' rows.
    ValueId gathered = kAbsent;
    Values joined;
  };

  /// In groups, only the running statistics are shared. They follow rank 0's first group.
  [[nodiscard]] bool needs_whole(const ir::Node& node, ValueId id) const {
    if (!totals_.contains(id)) return false;
    if (node.op == "norm_running_update") return true;
    return !in_groups_ && NodeView(graph_, node).flag("measured") &&
           (node.op == "norm_coefficients" || node.op.ends_with("norm_gradient"));
  }

  void gather(Builder b, ValueId id) {
    const Index part = kernels::part_floats(b.type(id).elements() / 2);
    const ValueId own =
        b.add("norm_offer", {id}, {{"rows", totals_[id].rows}, {"first_rank", in_groups_}},
              {floats_of_batch(part)});
    totals_[id].gathered = b.add("all_gather", {own}, {}, {floats_of_batch(ranks_ * part)});
  }

  const Values& joined(Builder b, ValueId id) {
    Total& total = totals_[id];
    if (total.joined.empty()) {
      total.joined =
          b.add_all("norm_join", {total.gathered}, {{"rows", total.rows}},
                    ops::Types(total.are_moments ? 2 : 1, floats_of_batch(b.type(id).elements())));
    }
    return total.joined;
  }

  Graph& graph_;
  Index ranks_;
  bool in_groups_;
  std::map<ValueId, Total> totals_;
};

ValueId add_sum(Builder& b, ValueId id) { return b.add("all_reduce", {id}, {}, {b.type(id)}); }

/// Sums the loss, and the gradients in buckets. The nodes that use a bucket wait until the next one
/// is on its way, so the backward pass goes on while each is exchanged.
class Reductions {
 public:
  explicit Reductions(Graph& graph) : graph_(graph) {
    constexpr Index kMostBucketElements = Index{1} << 20U;
    for (const ir::Node& node : graph.nodes) {
      if (node.op != "update") continue;
      unreduced_.insert(node.inputs[0]);
      most_ = std::max(most_, graph.type(node.inputs[0]).elements());
    }
    most_ = std::min(most_, kMostBucketElements);  // So that packing is not the largest task.
  }

  void run() {
    for (ir::Node& node : std::exchange(graph_.nodes, {})) {
      if (node.op == "update" || node.op == "gradient_norm" || node.op == "clip_factor") {
        add_user(std::move(node));
        continue;
      }
      Builder b = builder_beside(graph_, node);
      if (node.op == "write_buffer") {  // As under DistributedDataParallel, rank 0's value stands.
        finish();
        const ir::Type own = floats_of_batch(ops::packed_elements(b.type(node.inputs[0])));
        const ValueId sum =
            add_sum(b, b.add("pack", {node.inputs[0]}, {{"first_rank", true}}, {own}));
        node.inputs[0] = b.add("unpack", {sum}, {}, {b.type(node.inputs[0])});
      }
      for (ValueId& id : node.inputs) {
        if (sums_.contains(id) && graph_.values[sums_[id]].role == ir::Role::loss) id = sums_[id];
      }
      const Values outputs = graph_.nodes.emplace_back(std::move(node)).outputs;
      if (outputs.empty() || graph_.values[outputs.back()].role != ir::Role::loss) continue;
      const ValueId loss = sums_[outputs.back()] = add_sum(b, outputs.back());
      std::swap(graph_.values[outputs.back()].role, graph_.values[loss].role);
    }
    finish();
  }

 private:
  struct Bucket {
    Values small;  ///< They share one collective. A large gradient has its own, without a copy.
    Values large;
    Index elements = 0;
    Values given;  ///< To its collectives.
    ValueId packed_sums = kAbsent;
    std::vector<ir::Node> users;
  };

  void add_user(ir::Node node) {
    last_user_ = node;
    for (const ValueId id : node.inputs) {
      if (unreduced_.erase(id) == 0) continue;
      const Index elements = graph_.type(id).elements();
      const bool is_small = 2 * elements <= most_;
      if (is_small &&
          (open_.elements + elements > most_ || std::ssize(open_.small) == kernels::kMostTensors))
        send();
      (is_small ? open_.small : open_.large).push_back(id);
      open_.elements += elements;
    }
    open_.users.push_back(std::move(node));
    if (open_.elements >= most_) send();
  }

  /// Issues the open bucket, and lets the users of the one before it run.
  void send() {
    Builder b = builder_beside(graph_, last_user_);
    if (open_.small.size() == 1) open_.large.push_back(std::exchange(open_.small, {}).front());
    if (!open_.small.empty()) {
      Index elements = 0;
      for (const ValueId id : open_.small) elements += ops::packed_elements(b.type(id));
      open_.given = {b.add("pack", open_.small, {}, {floats_of_batch(elements)})};
      open_.packed_sums = add_sum(b, open_.given[0]);
    }
    for (const ValueId id : open_.large) sums_[open_.given.emplace_back(id)] = add_sum(b, id);

    Bucket earlier = std::exchange(sent_, std::exchange(open_, {}));
    if (!earlier.given.empty()) b.add_update("keep", earlier.given, {}, {});
    if (!earlier.small.empty()) {
      ops::Types types;
      for (const ValueId id : earlier.small) types.push_back(b.type(id));
      const Values parts = b.add_all("unpack", {earlier.packed_sums}, {}, types);
      for (std::size_t i = 0; i < parts.size(); ++i) sums_[earlier.small[i]] = parts[i];
    }
    for (ir::Node& user : earlier.users) {
      for (ValueId& id : user.inputs) id = sums_.contains(id) ? sums_[id] : id;
      graph_.nodes.push_back(std::move(user));
    }
  }

  void finish() {
    send();
    send();
  }

  Graph& graph_;
  std::set<ValueId> unreduced_;
  Index most_ = 0;  ///< Elements of a bucket.
  Bucket open_;
  Bucket sent_;
  ir::Node last_user_;
  std::map<ValueId, ValueId> sums_;
};

}  // namespace

Graph join_ranks(Graph graph, Index ranks, bool norms_in_groups) {
  NormExchanges(graph, ranks, norms_in_groups).run();
  if (!graph.caller_owns_weights()) Reductions(graph).run();
  Index count = 0;
  for (ir::Node& node : graph.nodes) {
    if (ops::is_collective(node)) node.attributes["number"] = count++;
  }
  return graph;
}

}  // namespace overspill::passes
