// A pass is a function from a graph to a graph, in the file of its name. They are listed in the
// order in which they run. docs/architecture.md follows a model through them.
#pragma once

#include <functional>

#include "ops/shared.hpp"

namespace overspill::passes {

using ir::Graph;
using ir::Index;
using ir::kAbsent;
using ir::ValueId;
using ops::Builder;
using ops::NodeView;
using ops::Values;

/// Removes the nodes that only rename memory, and adds a copy where a reshape has to move it.
Graph resolve_layout(Graph graph);
/// Replaces nodes by simpler ones, until each has a kernel.
Graph decompose(Graph graph);
/// Cuts weights of over 32 MiB into slices of rows, so that no task needs all of one.
Graph slice_weights(Graph graph);
/// It does not depend on the budget, so that the budget fixes the order of no sum.
Index slice_count(Index rows, Index columns);
/// Joins two products and the softmax between them, so that the scores are never stored.
Graph fuse_attention(Graph graph);
/// Joins nodes so that fewer tensors are stored. Some results have gradient rules of their own.
Graph fuse(Graph graph);
/// Gives each of the graph's `outputs` a value of its own, with a slot on the host.
Graph expose_outputs(Graph graph);
/// Returns the value with this role, or a copy of it if it has another home already, or 16 bits.
ValueId expose(Graph& graph, ValueId id, ir::Role role, std::size_t index = 0);
/// Adds the loss, and lists its gradient by the output. `logits` is the output as the model typed
/// it.
Graph add_loss(Graph graph, const ir::Type& logits, bool weighs_classes);
/// In place of a loss: hands the outputs to the caller, and lists the gradients that come back. A
/// caller that owns the weights gets the updated running statistics too.
Graph add_yield(Graph graph);
/// Multiplies the listed gradients by the step's loss scale.
Graph scale_loss(Graph graph);

/// Goes back from the gradients that the graph lists, and lists those of `wanted` in their place,
/// in the order in which they become whole. A value that they do not depend on is left out.
Graph differentiate(Graph graph, const Values& wanted);
/// Moves products across barriers, to where other nodes touch their large operands too.
Graph improve_locality(Graph graph);
/// Stores activations and their gradients in 16 bits, and adds a `cast` wherever a node needs an
/// operand in another format.
Graph cast(Graph graph, ir::Storage narrow);

/// Joins runs of element-wise nodes into chains, each of which makes one trip through memory.
Graph chain_elementwise(Graph graph);
/// Updates each listed parameter after its last use or, if gradients are clipped or scaled, once
/// all are whole.
Graph add_optimiser(Graph graph, const TrainerOptions& options);
/// How many tensors the optimiser keeps for each trainable one.
int moment_count(const TrainerOptions& options);
/// Makes all changes of state wait for the loss, and skips them if the plan's own is not finite.
/// An overflow skips only the updates.
Graph guard_state(Graph graph);
/// In place of the last two: writes each listed gradient over its parameter after that one's last
/// use, or to its input's own slot. The list then names those places.
Graph hand_back_gradients(Graph graph);
/// Adds the collectives that make several ranks' samples one batch. A caller that owns the weights
/// gets only BatchNorm's, and averages the gradients itself.
Graph join_ranks(Graph graph, Index ranks, bool norms_in_groups);
/// Gives the operands of host tasks places in host memory. One that has a home already is copied.
Graph give_host_slots(Graph graph);
/// Joins small nodes of one operator, such as updates of biases, so that they share a launch.
Graph bundle_small_nodes(Graph graph);

struct Slabs {
  Graph graph;
  Index count = 1;
};
/// Cuts each node that has a region rule into `count` nodes, or into as many as its rows allow,
/// with the copies that they need. The result is only for tiles of one sample.
Slabs cut_into_slabs(const Graph& graph, Index count);

// pipeline.cpp

/// How a precision stores activations.
ir::Storage storage_of(Precision precision);
/// Whether the plan scales its loss. A caller that owns the weights does that itself.
bool scales_loss(const Graph& graph, Precision precision);

/// The trainable parameters, and the inputs whose gradients the caller wants.
Values values_wanting_gradients(const Graph& graph);
/// Is shown the graph after each pass.
using Observer = std::function<void(std::string_view pass, const Graph&)>;
/// Runs every pass, and checks the graph after each.
Graph training_graph(const Graph& model, const TrainerOptions& options,
                     const Observer& observer = {});
/// The forward pass, with running statistics and no dropout. Its output is the prediction.
Graph evaluation_graph(const Graph& model, Precision precision);

// rewriting.cpp

/// May add nodes. Returns the value that replaces the node's output, or kAbsent to keep the node.
using Rule = std::function<ValueId(const NodeView&, Builder&)>;
/// Applies the rule to each node in turn. Returns whether it replaced any.
bool rewrite(Graph& graph, const Rule& rule);
/// Empties the list of gradients. For each, `add` may add nodes at the first place where no later
/// node uses the gradient or what it is of.
void consume_gradients(Graph& graph, const std::function<void(Builder&, const ir::Gradient&)>& add);
/// Drops the nodes that nothing needs, and if the graph `is_final` the masks too.
Graph prune(Graph graph, bool is_final = false);

}  // namespace overspill::passes
