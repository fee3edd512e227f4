#include "models/access.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

TEST_CASE("the built-in models have PyTorch's parameters") {
  struct Expected {
    const char* model;
    BuiltinOptions options;
    std::int64_t parameters;
    const char* a_name;
  };
  for (const Expected& expected : std::vector<Expected>{
           {"convnet", {{28, 28, 1}, 10}, 295'002, "stages.3.4.running_var"},
           {"resnet18", {{224, 224, 3}, 1000}, 11'689'512, "layer2.0.downsample.1.bias"},
           {"resnet50", {{224, 224, 3}, 1000}, 25'557'032, "layer1.0.downsample.0.weight"},
           {"tsn-resnet50", {{7, 224, 224, 3}, 1000}, 25'557'032, "layer4.2.bn3.weight"},
           {"vgg16", {{224, 224, 3}, 1000}, 138'357'544, "features.28.bias"},
           {"dgcnn-cls", {{1024, 3}, 40}, 1'809'576, "bn7.running_mean"},
           {"dgcnn-seg", {{4096, 9}, 13}, 983'552, "conv8.1.weight"}}) {
    const Model model = builtin_model(expected.model, expected.options);
    std::int64_t parameters = 0;
    bool named = false;
    for (const auto& parameter : ir::Access::graph(model).parameters) {
      parameters += parameter.trainable ? ir::element_count(parameter.shape) : 0;
      named = named || parameter.name == expected.a_name;
    }
    INFO(std::string(expected.model));
    CHECK(parameters == expected.parameters);
    CHECK(named);
  }
}

TEST_CASE("weights start with PyTorch's spread") {
  Model model;
  Tensor x = channels_first(model.input("x", {3, 3, 40}));
  x = conv2d(x, "conv", {.outputs = 100, .kernel = 3, .init = Init::normal_fan_out});
  model.set_output(linear(flatten(x), "fc", {.outputs = 300}));
  Trainer trainer(model, options_for(1));
  const auto deviation = [&](const char* name) {
    const Floats values = trainer.tensor(name);
    double squares = 0;
    for (const float value : values) squares += value * value;
    return std::sqrt(squares / static_cast<double>(values.size()));
  };
  CHECK(std::abs(deviation("conv.weight") / std::sqrt(2.0 / 900) - 1) < 0.02);
  CHECK(std::abs(deviation("fc.weight") / std::sqrt(1.0 / 300) - 1) < 0.02);
  CHECK(deviation("conv.bias") == 0);
}

TEST_CASE("pooled sizes are PyTorch's") {
  Model model;
  const Tensor x = channels_first(model.input("x", {7, 1, 2}));
  CHECK(max_pool2d(x, {.ceil_mode = true}).shape() == Shape{1, 2, 4, 1});
  CHECK(max_pool2d(x, {.kernel = 3, .padding = 1}).shape() == Shape{1, 2, 4, 1});
  CHECK(max_pool2d(x, {.kernel = 2, .padding = 1, .ceil_mode = true}).shape() == Shape{1, 2, 4, 1});
}

TEST_CASE("a model's mistakes are named while it is built") {
  Model model;
  const Tensor stored = model.input("image", {4, 4, 3});
  const Tensor x = channels_first(stored);
  check_refused([&] { conv2d(stored, "c", {.outputs = 2}); }, {"conv2d c", "channels_first"});
  check_refused([&] { conv2d(x, "c", {.outputs = 2, .kernel = 5}); },
                {"[B, 3, 4, 4]", "kernel of 5"});
  check_refused([&] { linear(x, "none", {}); }, {"none.weight", "empty"});
  check_refused([&] { add(x, max_pool2d(x, {})); }, {"[B, 3, 2, 2]"});
  check_refused([&] { concat({x, max_pool2d(x, {})}); }, {"only axis 1"});
  check_refused([&] { dropout(x, 1); }, {"below 1"});
  check_refused([&] { max_over(x, 0); }, {"axis 0"});
  check_refused([&] { linear(linear(x, "fc", {.outputs = 2}), "fc", {.outputs = 2}); },
                {"two shapes"});
  check_refused([&] { add(stored, Model().input("other", {4, 4, 3})); }, {"different models"});
  check_refused([&] { model.input("huge", {1 << 30, 1 << 30, 1 << 30}); }, {"limit"});
  check_refused([&] { plan(model, options_for(1)); }, {"no output"});
  model.set_output(relu(x));
  check_refused([&] { plan(model, options_for(1)); }, {"no trainable layer"});

  check_refused([] { builtin_model("dgcnn-cls", {{16, 3}, 4}); }, {"k = 20", "16 points"});
  check_refused([] { builtin_model("resnet18", {{16, 3}, 4}); }, {"images", "16 x 3"});
  check_refused([] { builtin_model("vgg16", {{28, 28, 1}, 4}); }, {"too small"});
  check_refused([] { builtin_model("alexnet", {}); }, {"alexnet", "dgcnn-seg"});
}

TEST_CASE("no tile holds a tensor that cuDNN cannot address") {
  const Model model = builtin_model("convnet", {{1024, 1024, 3}, 10});
  TrainerOptions options{.batch_size = 128, .device = "cpu"};
  options.device_memory = options.host_memory = std::size_t{1} << 40U;
  CHECK(plan(model, options).tile == 64);
  options.tile = 128;
  check_refused([&] { plan(model, options); }, {"2^31", "127"});
}
