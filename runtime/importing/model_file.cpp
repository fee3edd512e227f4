#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "importing/read_graph.hpp"
#include "io/safetensors.hpp"
#include "overspill/import.hpp"

namespace overspill {
namespace {

Shape first_input(const Model& model) {
  const ir::Graph& graph = ir::Access::graph(model);
  const Shape& shape = graph.type(graph.inputs.front()).shape;
  return {shape.begin() + 1, shape.end()};
}

/// The channels come first in PyTorch, or second after a clip's frames.
Shape order_with_channels_last(const Shape& own, const Shape& stored) {
  for (std::size_t channels = 0; channels < 2 && channels < own.size(); ++channels) {
    Shape order(own.size());
    std::iota(order.begin(), order.end(), 0);
    Shape moved = own;
    for (Shape* axes : {&order, &moved})
      std::rotate(axes->begin() + channels, axes->begin() + channels + 1, axes->end());
    if (moved == stored) return order;
  }
  throw std::invalid_argument(
      fmt::format("it was exported for samples of {}, but these are {}, with the channels last",
                  ir::describe(own), ir::describe(stored)));
}

ModelFile describe_file(const std::string& description, const Shape& sample_shape) {
  ModelFile file{parse_model(description)};
  const Shape own = first_input(file.model);
  if (!sample_shape.empty() && sample_shape != own)
    file.model = importing::read_graph(description, order_with_channels_last(own, sample_shape));
  const ir::Graph& graph = ir::Access::graph(file.model);
  if (graph.caller_owns_loss())
    throw std::invalid_argument("its loss is a function of the program that saved it");
  const ir::Type& output = graph.type(graph.output);
  if (graph.output_is_loss || graph.type(graph.evaluation_output).shape != output.shape)
    throw std::invalid_argument("its outputs in training and evaluation are not the same logits");
  file.sample_shape = first_input(file.model);
  file.classes = output.channels();
  file.labels_per_sample = output.rows();
  file.has_batch_norm = !ops::measured_norms(graph).empty();
  file.has_dropout = std::any_of(graph.nodes.begin(), graph.nodes.end(),
                                 [](const ir::Node& node) { return node.op == "dropout"; });
  std::uint64_t key = 0;
  for (const unsigned char letter : description) key = kernels::derive_key(key, letter);
  file.fingerprint = static_cast<std::uint32_t>(key);
  return file;
}

}  // namespace

ModelFile read_model(const std::filesystem::path& path, const Shape& sample_shape) {
  const io::Metadata metadata = io::SafetensorsReader(path).metadata();
  try {
    const auto description = metadata.find(ir::kGraphKey);
    if (description == metadata.end())
      throw std::invalid_argument("it holds weights, but no model; overspill.export writes both");
    return describe_file(description->second, sample_shape);
  } catch (const std::invalid_argument& problem) {
    throw std::invalid_argument(fmt::format("{}: {}", path.string(), problem.what()));
  } catch (const std::runtime_error& problem) {
    throw std::runtime_error(fmt::format("{}: {}", path.string(), problem.what()));
  }
}

}  // namespace overspill
