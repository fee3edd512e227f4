#include "training/initial_weights.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/names.hpp"

namespace overspill::training {
namespace {

using Shapes = std::map<std::string, Shape>;

std::string layer_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

/// A file's name for a tensor, without what DataParallel, torch.compile and Lightning put before
/// it, and under the model's own name for the layer.
template <class IsKnown>
std::string own_name(const std::string& stored, const ir::Graph& graph, const IsKnown& is_known) {
  for (std::string name = stored;;) {
    if (is_known(name)) return name;
    if (graph.tied_names.contains(name)) return graph.tied_names.at(name);
    const auto alias = graph.aliases.find(layer_of(name));
    if (alias != graph.aliases.end()) return alias->second + name.substr(alias->first.size());
    if (!name.starts_with("module.") && !name.starts_with("_orig_mod.") &&
        !name.starts_with("model."))
      return name;
    name.erase(0, name.find('.') + 1);
  }
}

/// A linear layer and a convolution that covers its whole input hold the same weights.
bool is_same_weight(Shape stored, Shape wanted) {
  for (Shape* shape : {&stored, &wanted}) {
    while (shape->size() > 2 && shape->back() == 1) shape->pop_back();
  }
  return stored == wanted ||
         (wanted.size() == 2 && stored.size() > 2 &&
          wanted == Shape{stored[0], ir::element_count({stored.begin() + 1, stored.end()})});
}

void read_weights(StateDict& state, const ir::Graph& graph, const TrainerOptions& options) {
  io::SafetensorsReader file(options.initial_weights);
  const auto refuse = [&](const std::string& problem) {
    throw std::invalid_argument(fmt::format("{}: {}", file.path().string(), problem));
  };
  const Shapes shapes = file.shapes();
  const auto is_ours = [](const auto& tensor) { return tensor.first.starts_with(io::kOwnPrefix); };
  if (!file.has_checksum() && std::any_of(shapes.begin(), shapes.end(), is_ours))
    refuse("it is a checkpoint, but has no checksum");
  auto entries = state.entries(false);
  const auto is_known = [&](const std::string& name) {
    return entries.contains(name) || state.counters().contains(name);
  };
  std::map<std::string, std::vector<std::string>> stored_as;
  for (const auto& [stored, shape] : shapes) {
    if (!stored.starts_with(io::kOwnPrefix))
      stored_as[own_name(stored, graph, is_known)].push_back(stored);
  }
  const auto is_redrawn = [&](const auto& named) {
    return io::selects(options.redrawn, named.first);
  };
  std::erase_if(stored_as, is_redrawn);
  std::erase_if(entries, is_redrawn);

  const char* remedy = options.evaluation_only ? "" : "; to start that layer afresh, add --reinit ";
  for (const ir::Parameter& parameter : graph.parameters) {
    const std::string& name = parameter.name;
    if (!entries.contains(name)) continue;
    const std::string advice = *remedy != 0 ? remedy + layer_of(name) : "";
    if (!stored_as.contains(name)) {
      const auto stranger = std::find_if(stored_as.begin(), stored_as.end(),
                                         [&](const auto& named) { return !is_known(named.first); });
      refuse(fmt::format("it lacks the model's tensor '{}'{}", name,
                         stranger == stored_as.end() ? advice
                                                     : ", and has names such as '" +
                                                           stranger->second.front() + "' instead"));
    }
    for (const std::string& stored : stored_as[name]) {
      if (is_same_weight(shapes.at(stored), parameter.shape)) continue;
      refuse(fmt::format("'{}' is {} in the file, but {} in the model{}", name,
                         ir::describe(shapes.at(stored)), ir::describe(parameter.shape), advice));
    }
  }
  for (const auto& [name, stored] : stored_as) {
    if (!is_known(name)) refuse(fmt::format("the model has no tensor '{}'", stored.front()));
  }
  for (const auto& [name, stored] : stored_as) {
    if (!entries.contains(name)) {
      state.counters()[name] = file.read_count(stored.front());
      continue;
    }
    const StateDict::Entry& entry = entries[name];
    read_entry(file, stored.front(), entry);
    for (std::size_t i = 1; i < stored.size(); ++i) {
      std::vector<float> tied(entry.values.size());
      read_entry(file, stored[i], {entry.parameter, tied});
      if (!std::equal(tied.begin(), tied.end(), entry.values.begin()))
        refuse(fmt::format("'{}' and '{}' name one tensor, but their values differ", stored.front(),
                           stored[i]));
    }
  }
}

}  // namespace

void set_initial_weights(StateDict& state, const ir::Graph& graph, const TrainerOptions& options) {
  const bool has_file = !options.initial_weights.empty();
  if (has_file) read_weights(state, graph, options);
  state.draw(options.seed, [&](const std::string& name) {
    return !has_file || io::selects(options.redrawn, name);
  });
}

}  // namespace overspill::training
