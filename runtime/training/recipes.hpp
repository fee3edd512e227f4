// Each built-in model's training defaults. docs/commands.md has the same table.
#pragma once

#include <array>
#include <string_view>

#include "overspill/trainer.hpp"

namespace overspill::training {

struct Recipe {
  std::string_view model;
  std::int64_t batch_size;
  std::int64_t epochs;
  double sgd_rate;
  double weight_decay;
  std::int64_t usual_classes;  ///< For a plan that has no data to tell.
  Augmentation augmentation;
  bool has_batch_norm = true;
  bool has_dropout = false;
  bool takes_clouds = false;
  bool labels_points = false;
};

inline constexpr std::array<Recipe, 7> kRecipes{{
    {"convnet", 256, 10, 0.05, 0, 10, Augmentation::none},  // Text and digits must not be mirrored.
    {"resnet18", 256, 90, 0.1, 1e-4, 1000, Augmentation::crop_and_flip},
    {"resnet50", 256, 90, 0.1, 1e-4, 1000, Augmentation::crop_and_flip},
    {"tsn-resnet50", 32, 50, 0.01, 1e-4, 400, Augmentation::crop_and_flip},
    {"vgg16", 256, 90, 0.01, 5e-4, 1000, Augmentation::crop_and_flip, false, true},
    {"dgcnn-cls", 32, 250, 0.1, 1e-4, 40, Augmentation::deform_points, true, true, true},
    {"dgcnn-seg", 24, 100, 0.1, 1e-4, 13, Augmentation::shuffle_points, true, true, true, true},
}};

/// Null unless the model is built in.
inline const Recipe* find_recipe(std::string_view model) {
  for (const Recipe& recipe : kRecipes) {
    if (recipe.model == model) return &recipe;
  }
  return nullptr;
}

}  // namespace overspill::training
