#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <stdexcept>

#include "models/families.hpp"

namespace overspill {
namespace {

struct Entry {
  const char* name;
  Tensor (*build)(const Tensor&, const BuiltinOptions&);
  std::size_t sample_rank;
  const char* sample;
};

constexpr const char* kImage = "images of height x width x channels";
constexpr const char* kCloud = "clouds of points x channels";
constexpr std::array kEntries{
    Entry{"convnet", models::convnet, 3, kImage},
    Entry{"resnet18", models::resnet18, 3, kImage},
    Entry{"resnet50", models::resnet50, 3, kImage},
    Entry{"tsn-resnet50", models::tsn_resnet50, 4, "clips of frames x height x width x channels"},
    Entry{"vgg16", models::vgg16, 3, kImage},
    Entry{"dgcnn-cls", models::dgcnn_cls, 2, kCloud},
    Entry{"dgcnn-seg", models::dgcnn_seg, 2, kCloud},
};

/// What DGCNN's PyTorch port and timm call some layers.
void add_aliases(const std::string& name, Model& model) {
  const int units = name == "dgcnn-cls" ? 5 : name == "dgcnn-seg" ? 8 : 0;
  for (int unit = 1; unit <= units; ++unit)
    model.add_alias(fmt::format("bn{}", unit), fmt::format("conv{}.1", unit));
  if (name != "vgg16") return;
  model.add_alias("pre_logits.fc1", "classifier.0");
  model.add_alias("pre_logits.fc2", "classifier.3");
  model.add_alias("head.fc", "classifier.6");
}

}  // namespace

Model builtin_model(const std::string& name, const BuiltinOptions& options) {
  std::vector<std::string> names;
  for (const Entry& entry : kEntries) {
    names.emplace_back(entry.name);
    if (name != entry.name) continue;
    if (options.sample_shape.size() != entry.sample_rank) {
      throw std::invalid_argument(fmt::format("{} takes {}, but a sample is {}", name, entry.sample,
                                              fmt::join(options.sample_shape, " x ")));
    }
    Model model;
    model.set_output(entry.build(model.input("data", options.sample_shape), options));
    add_aliases(name, model);
    return model;
  }
  throw std::invalid_argument(
      fmt::format("there is no model '{}'; choose from {}", name, fmt::join(names, ", ")));
}

}  // namespace overspill
