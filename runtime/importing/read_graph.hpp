// Reads a graph from JSON, as docs/model-files.md specifies it. Operators check their own nodes.
#pragma once

#include <nlohmann/json.hpp>

#include "models/access.hpp"
#include "ops/shared.hpp"

namespace overspill::importing {

using ir::Index;
using ir::ValueId;
using ops::NodeView;
using Json = nlohmann::json;

/// `input_order`, if given, lists the first input's axes as they are stored, outermost first.
Model read_graph(const std::string& text, const Shape& input_order = {},
                 std::function<void(const HostTask&)> host_function = {});

/// Each member of an object, except for those that are `skipped`.
ops::Attributes read_attributes(const Json& object,
                                std::initializer_list<std::string_view> skipped = {});

/// Adds a node of a file, and returns its first output. Refuses an operator that no model can have.
ValueId add_checked(ops::Builder& builder, const ir::Node& node);

/// Adds the `steps` of version 1 as nodes, and appends their results to `numbered`, which holds the
/// inputs.
void read_version1_steps(const Json& steps, ir::Graph& graph, ops::Values& numbered);

}  // namespace overspill::importing
