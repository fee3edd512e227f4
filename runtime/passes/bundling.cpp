// A launch costs a card about as much as a few hundred kilobytes do, so small nodes share one.
#include <algorithm>
#include <array>
#include <utility>

#include "passes/passes.hpp"
#include "scheduler/task_graph.hpp"

namespace overspill::passes {
namespace {

constexpr Index kLargestSmall = Index{1} << 20U;  // Bytes of a tensor.
constexpr Index kMostBundleBytes = Index{16} << 20U;

/// An operator whose nodes can hold several items. Each has its first input and its outputs or
/// updates. The other inputs are common to all, and come last.
struct Kind {
  std::string_view op;
  const char* listed;  ///< The attribute that has a number for each item, if any.
  Index most;
};

// In the order in which they depend on each other.
constexpr std::array kKinds{Kind{"norm_running_update", "rows", kernels::kMostTensors},
                            Kind{"norm_parameter_gradients", nullptr, kernels::kMostTensors / 2},
                            Kind{"update", "group", kernels::kMostTensors}};

/// Of a task on one sample.
Index footprint(const Graph& graph, const ir::Node& node) {
  const Values operands = node.operands();
  Index bytes = 0;
  for (const ValueId id : std::set(operands.begin(), operands.end()))
    bytes += static_cast<Index>(scheduler::aligned(graph.type(id).bytes()));
  return bytes;
}

/// The moments' last kernel computes the coefficients too. It does so after each tile, and the last
/// tile's stand.
void join_coefficients(Graph& graph) {
  std::map<ValueId, std::size_t> makers;
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    const NodeView n(graph, node);
    if (node.op == "norm_moments" || node.op == "edge_moments")
      makers[n.out()] = graph.nodes.size();
    if (node.op != "norm_coefficients" || !makers.contains(n.in(2))) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    ir::Node& moments = graph.nodes[makers.at(n.in(2))];
    moments.inputs.insert(moments.inputs.end(), {n.in(0), n.in(1)});
    moments.outputs.push_back(n.out());
    moments.attributes["epsilon"] = n.real("epsilon");
  }
}

/// Small nodes wait until their bundle is full, or until another node needs them to have run.
class Bundler {
 public:
  explicit Bundler(Graph& graph) : graph_(graph) {
    for (const ir::Node& node : graph.nodes)
      most_bytes_ = std::max(most_bytes_, footprint(graph, node));
    most_bytes_ = std::min(most_bytes_, kMostBundleBytes);  // So the least budget stays as it is.
  }

  void run() {
    for (ir::Node& node : std::exchange(graph_.nodes, {})) {
      const auto* kind = std::ranges::find(kKinds, node.op, &Kind::op);
      const std::size_t number = kind - kKinds.begin();
      const bool waits =
          kind != kKinds.end() && graph_.type(node.inputs[0]).bytes() <= kLargestSmall;
      for (std::size_t other = 0; other < kKinds.size(); ++other) {
        // An update can wait for a gradient that waits too, since they are written out in order.
        if (!(waits && other < number) && must_precede(other, node)) flush_through(other);
      }
      if (waits) {
        add(number, std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    flush_through(kKinds.size() - 1);
  }

 private:
  [[nodiscard]] bool must_precede(std::size_t kind, const ir::Node& node) const {
    const Values used = node.operands();
    return std::ranges::any_of(waiting_.at(kind), [&](const ir::Node& earlier) {
      const auto meets = [](const Values& a, const Values& b) {
        return std::ranges::find_first_of(a, b) != a.end();
      };
      return node.op == "yield" || earlier.is_forward != node.is_forward ||
             meets(earlier.outputs, used) || meets(earlier.updates, used) ||
             meets(earlier.inputs, node.updates);
    });
  }

  [[nodiscard]] bool fits(std::size_t kind, const ir::Node& node) const {
    const std::vector<ir::Node>& items = waiting_.at(kind);
    const auto common = [&](const ir::Node& one) {
      ops::Attributes attributes = one.attributes;
      attributes.erase("channels");
      if (kKinds.at(kind).listed != nullptr) attributes.erase(kKinds.at(kind).listed);
      return std::pair(attributes, Values(one.inputs.begin() + 1, one.inputs.end()));
    };
    Index bytes = footprint(graph_, node);
    for (const ir::Node& item : items) bytes += footprint(graph_, item);
    return items.empty() || (std::ssize(items) < kKinds.at(kind).most && bytes <= most_bytes_ &&
                             common(items[0]) == common(node));
  }

  void add(std::size_t kind, ir::Node node) {
    if (!fits(kind, node)) flush_through(kind);
    waiting_.at(kind).push_back(std::move(node));
  }

  void flush_through(std::size_t last) {
    for (std::size_t kind = 0; kind <= last; ++kind) {
      const std::vector<ir::Node> items = std::exchange(waiting_.at(kind), {});
      if (!items.empty())
        graph_.nodes.push_back(items.size() > 1 ? joined(kKinds.at(kind), items) : items[0]);
    }
  }

  [[nodiscard]] ir::Node joined(const Kind& kind, const std::vector<ir::Node>& items) const {
    const ir::Node& last = items.back();
    ir::Node bundle{last.op, last.attributes, {}, {}, {}, last.layer, last.is_forward};
    bundle.attributes.erase("channels");
    bundle.attributes["items"] = std::ssize(items);
    Shape listed;
    for (const ir::Node& item : items) {
      bundle.inputs.push_back(item.inputs[0]);
      bundle.outputs.insert(bundle.outputs.end(), item.outputs.begin(), item.outputs.end());
      bundle.updates.insert(bundle.updates.end(), item.updates.begin(), item.updates.end());
      if (kind.listed != nullptr) listed.push_back(NodeView(graph_, item).integer(kind.listed));
    }
    bundle.inputs.insert(bundle.inputs.end(), last.inputs.begin() + 1, last.inputs.end());
    if (kind.listed != nullptr) bundle.attributes[kind.listed] = listed;
    return bundle;
  }

  Graph& graph_;
  Index most_bytes_ = 0;
  std::array<std::vector<ir::Node>, kKinds.size()> waiting_;
};

}  // namespace

Graph bundle_small_nodes(Graph graph) {
  join_coefficients(graph);
  Bundler(graph).run();
  return graph;
}

}  // namespace overspill::passes
