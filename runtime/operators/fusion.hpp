#pragma once

#include "graph/graph.hpp"

namespace overspill::operators {

/// The same maths in fewer passes over memory. It looks at the graph alone, never at a budget.
/// Tensors keep their numbers; those that were absorbed no longer lead to the output.
graph::Graph fuse(graph::Graph graph);

}  // namespace overspill::operators
