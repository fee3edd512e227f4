#pragma once

#include <optional>

#include "scheduler/planner.hpp"

namespace overspill::scheduler {

/// The first few tiles of a graph, with budgets that press on them as the real ones do on all.
/// Tiles are alike, so a tuning that suits the miniature suits the graph.
struct Miniature {
  TaskGraph graph;
  Request request;
};

/// Nothing unless the graph is large, and has several times the tiles that a miniature needs.
std::optional<Miniature> miniature_of(const TaskGraph& graph, const Request& request);

}  // namespace overspill::scheduler
