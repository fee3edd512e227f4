// Which of cuDNN's engines convolutions get, and when, and the workspaces that the libraries have.
#include <cudnn.h>

#include "cuda_sim/card.hpp"
#include "devices/selection.hpp"
#include "kernels/conv_reference.hpp"
#include "support/models.hpp"
#include "training/step_plans.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using kernels::ConvPass;

/// Each pass but the gradient of a model's input. A weight gradient is for the first tile, or for a
/// later one that adds to it.
std::vector<kernels::Convolve> cases_of(std::initializer_list<kernels::ConvShape> shapes,
                                        bool is_later_tile, Precision precision) {
  const auto format = static_cast<kernels::Format>(passes::storage_of(precision));
  std::vector<kernels::Convolve> cases;
  for (const kernels::ConvShape& shape : shapes) {
    for (const ConvPass pass :
         {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
      if (pass == ConvPass::input_gradient && shape.inputs <= 3) continue;
      const bool wants_little = pass == ConvPass::weight_gradient && precision == Precision::fp32;
      const kernels::Index bytes = format != kernels::Format::f32
                                       ? shape.narrow_card_workspace_bytes()
                                   : wants_little ? shape.workspace_bytes()
                                                  : shape.card_workspace_bytes();
      cases.push_back({.pass = pass,
                       .shape = shape,
                       .first = {nullptr, format},
                       .accumulate = is_later_tile && pass == ConvPass::weight_gradient,
                       .workspace = {nullptr, bytes}});
    }
  }
  return cases;
}

/// ResNet-50's 11 shapes that are not plain products.
std::vector<kernels::Convolve> resnet50_cases(int images, bool is_later_tile, Precision precision) {
  const auto layer = [&](int side, int inputs, int outputs, int size, int stride) {
    return square_conv(images, side, side, inputs, outputs, size, stride, size / 2);
  };
  return cases_of({layer(224, 3, 64, 7, 2), layer(56, 64, 64, 3, 1), layer(56, 128, 128, 3, 2),
                   layer(56, 256, 512, 1, 2), layer(28, 128, 128, 3, 1), layer(28, 256, 256, 3, 2),
                   layer(28, 512, 1024, 1, 2), layer(14, 256, 256, 3, 1), layer(14, 512, 512, 3, 2),
                   layer(14, 1024, 2048, 1, 2), layer(7, 512, 512, 3, 1)},
                  is_later_tile, precision);
}

/// Whether the first engine that the numerics allow is taken, for all the images at once.
bool gets_best_engine(devices::Device& device, const kernels::Convolve& call) {
  sim::Log& log = sim::log();
  log.rankings = 0;
  log.planned_workspaces.clear();
  device.prepare(call);
  return log.rankings == 1 && !log.planned_workspaces.empty() &&
         log.planned_workspaces.front() <= call.workspace.bytes;
}

Model two_convolutions() {
  Model model;
  Tensor x = channels_first(model.input("x", {8, 8, 4}));
  x = relu(conv2d(x, "first", {.outputs = 8, .kernel = 3, .padding = 1}));
  x = relu(conv2d(x, "second", {.outputs = 8, .kernel = 3, .stride = 2}));
  model.set_output(linear(flatten(x), "fc", {.outputs = 3}));
  return model;
}

constexpr bool kRanksForAbsentCards = CUDNN_VERSION >= 90800;

}  // namespace

TEST_CASE("by the real heuristics, ResNet-50 gets the best deterministic engine in 30 of 32 cases" *
          doctest::skip(!kRanksForAbsentCards)) {
  for (const int capability : {75, 86, 90}) {
    for (const Precision precision :
         {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
      if (precision == Precision::bf16 && capability < 80) continue;  // It convolves floats then.
      const bool is_narrow = passes::storage_of(precision) != ir::Storage::f32;
      const sim::InsertedCard card(
          {.compute_capability = capability, .algorithms = sim::Algorithms::real});
      for (const int images : {2, 7, 16, 32, 64}) {
        for (const bool is_later_tile : {false, true}) {
          const auto device = devices::select_device({.precision = precision, .device = "cuda"},
                                                     devices::Purpose::train)
                                  .device;
          const std::vector<kernels::Convolve> cases =
              resnet50_cases(images, is_later_tile, precision);
          REQUIRE(cases.size() == 32);
          int best = 0;
          int on_tensor_cores = 0;
          INFO("sm_", capability, ", precision ", static_cast<int>(precision), ", ", images,
               " images, later tile ", is_later_tile);
          for (const kernels::Convolve& call : cases) {
            best += gets_best_engine(*device, call) ? 1 : 0;
            on_tensor_cores += sim::log().last_plan_has_tensor_cores ? 1 : 0;
          }
          // For three channels, cuDNN may rank an engine without them first.
          if (is_narrow) CHECK(on_tensor_cores >= 31);
          CHECK(best >= 30);
        }
      }
    }
  }
}

TEST_CASE(
    "by the real heuristics, channels of any count reach the tensor cores, padded in the "
    "workspace" *
    doctest::skip(!kRanksForAbsentCards)) {
  for (const auto& [capability, format] : {std::pair{75, kernels::Format::f16},
                                           {86, kernels::Format::bf16},
                                           {90, kernels::Format::f16}}) {
    const sim::InsertedCard card(
        {.compute_capability = capability, .algorithms = sim::Algorithms::real});
    const auto device = devices::select_device({.device = "cuda"}, devices::Purpose::train).device;
    for (const auto& [inputs, outputs] : {std::pair{18, 36}, {67, 64}, {64, 21}, {130, 70}}) {
      for (const ConvPass pass :
           {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
        const kernels::ConvShape shape = square_conv(8, 56, 56, inputs, outputs, 3, 1, 1);
        INFO("sm_", sim::card().compute_capability, ", ", shape.inputs, " to ", shape.outputs,
             " channels, pass ", static_cast<int>(pass));
        CHECK(gets_best_engine(*device,
                               {.pass = pass,
                                .shape = shape,
                                .first = {nullptr, format},
                                .workspace = {nullptr, shape.narrow_card_workspace_bytes()}}));
        CHECK(sim::log().last_plan_has_tensor_cores);
      }
    }
  }
}

TEST_CASE("by the real heuristics, each convolution of a 3-D U-Net gets an engine" *
          doctest::skip(!kRanksForAbsentCards)) {
  for (const int capability : {75, 86, 90}) {
    for (const Precision precision : {Precision::fp32, Precision::fp16}) {
      const sim::InsertedCard card(
          {.compute_capability = capability, .algorithms = sim::Algorithms::real});
      const auto device = devices::select_device({.precision = precision, .device = "cuda"},
                                                 devices::Purpose::train)
                              .device;
      for (const int volumes : {1, 4}) {
        const auto layer = [&](int side, int inputs, int outputs, int size, int stride) {
          const int padding = (size - 1) / 2;
          return with_depth(
              square_conv(volumes, side, side, inputs, outputs, size, stride, padding), side, size,
              stride, padding);
        };
        for (const kernels::Convolve& call :
             cases_of({layer(64, 1, 32, 3, 1), layer(64, 32, 32, 3, 1), layer(64, 32, 64, 3, 2),
                       layer(64, 32, 64, 2, 2), layer(16, 256, 128, 3, 1)},
                      true, precision)) {
          INFO("sm_", capability, ", precision ", static_cast<int>(precision), ", ", volumes, " x ",
               call.shape.inputs, " to ", call.shape.outputs, " channels, size ",
               call.shape.deep.size, ", pass ", static_cast<int>(call.pass));
          // cuDNN 9.19 has no deterministic one there, so our own kernels take over.
          if (capability == 75 && precision == Precision::fp32 &&
              call.pass == ConvPass::input_gradient &&
              call.shape.deep.size > call.shape.deep.stride && call.shape.deep.stride > 1)
            continue;
          gets_best_engine(*device, call);
          CHECK(std::ranges::any_of(sim::log().planned_workspaces,
                                    [&](auto bytes) { return bytes <= call.workspace.bytes; }));
        }
      }
    }
  }
}

TEST_CASE("by the real heuristics, outer and inner slabs get engines" *
          doctest::skip(!kRanksForAbsentCards)) {
  const kernels::ConvShape volume =
      with_depth(square_conv(1, 64, 64, 32, 32, 3, 1, 1), 64, 3, 1, 1);
  for (const int capability : {75, 86, 90}) {
    for (const Precision precision : {Precision::fp32, Precision::fp16}) {
      const sim::InsertedCard card(
          {.compute_capability = capability, .algorithms = sim::Algorithms::real});
      const auto device = devices::select_device({.precision = precision, .device = "cuda"},
                                                 devices::Purpose::train)
                              .device;
      for (kernels::Convolve call : cases_of(
               {square_conv(1, 512, 512, 3, 64, 7, 2, 3), square_conv(1, 256, 256, 64, 64, 3, 1, 1),
                square_conv(1, 256, 256, 128, 128, 3, 2, 1), volume},
               true, precision)) {
        kernels::Slide& cut = call.shape.has_depth() ? call.shape.deep : call.shape.down;
        const kernels::Bands bands{cut, call.pass == ConvPass::input_gradient, true};
        // Each has a height of its own, since like shapes would share a plan.
        for (const kernels::Range rows :
             {kernels::Range{0, 16}, {16, 31}, {bands.rows() - 14, bands.rows()}}) {
          cut = bands.slide(rows);
          call.workspace = cases_of({call.shape}, true, precision).front().workspace;
          if (call.pass == ConvPass::weight_gradient)
            call = cases_of({call.shape}, true, precision).back();
          INFO("sm_", capability, ", precision ", static_cast<int>(precision), ", ",
               call.shape.inputs, " channels, pass ", static_cast<int>(call.pass), ", from row ",
               rows.begin);
          gets_best_engine(*device, call);
          CHECK(std::ranges::any_of(sim::log().planned_workspaces,
                                    [&](auto bytes) { return bytes <= call.workspace.bytes; }));
        }
      }
    }
  }
}

TEST_CASE("engines that the real heuristics rank keep to the precision, and to the same bits" *
          doctest::skip(!kRanksForAbsentCards)) {
  const Model model = two_convolutions();
  const TrainerOptions options{.batch_size = 5, .device = "cuda", .tile = 2};
  const Weights expected = train(model, options, 2);
  for (const int capability : {75, 86, 90}) {
    const sim::InsertedCard card(
        {.compute_capability = capability, .algorithms = sim::Algorithms::real});
    check_each_tensor(train(model, options, 2), expected, 1e-5);
    CHECK(sim::log().convolutions > 0);
    CHECK(!sim::log().used_tf32);
    CHECK(!sim::log().used_atomics);
  }
}

TEST_CASE("every convolution's engine or fallback is chosen before step 1, for short tiles too") {
  using sim::Algorithms;
  const Model model = two_convolutions();
  for (const auto& [offer, precision] : {std::pair{Algorithms::modest, Precision::fp32},
                                         {Algorithms::greedy, Precision::fp32},
                                         {Algorithms::none, Precision::fp32},
                                         {Algorithms::modest, Precision::fp16},
                                         {Algorithms::none, Precision::fp16},
                                         {Algorithms::modest, Precision::bf16}}) {
    const sim::InsertedCard card({.compute_capability = 75, .algorithms = offer});
    Trainer trainer(model, {.batch_size = 11,
                            .last_batch_size = 6,
                            .precision = precision,
                            .device = "cuda",
                            .tile = 4});
    const std::size_t before = sim::log().rankings;
    for (const int samples : {11, 6}) {
      const Batch batch = random_batch(model, samples, 1);
      trainer.step({batch.data}, batch.labels, 0.1);
    }
    CHECK(sim::log().rankings == before);
  }
}

TEST_CASE("an engine whose bits vary is used only when that is allowed") {
  const Model model = two_convolutions();
  const auto run = [&](bool deterministic, unsigned seed) {
    const sim::InsertedCard card({.seed = seed});
    Weights weights =
        train(model, {.batch_size = 2, .deterministic = deterministic, .device = "cuda"}, 1);
    CHECK(sim::log().used_atomics == !deterministic);
    return weights;
  };
  CHECK(run(true, 0) == run(true, 1));
  CHECK(run(false, 0) != run(false, 1));
  check_each_tensor(run(false, 0), run(true, 0), 1e-5);
}

TEST_CASE("one image needs no more workspace on a card, so the least budget is the CPU's") {
  const Model model = two_convolutions();
  CHECK(plan(model, {.batch_size = 8, .machine = "rtx2080"}).minimum_device_bytes ==
        plan(model, {.batch_size = 8, .device = "cpu"}).minimum_device_bytes);
}

TEST_CASE("a plan gives each convolution the workspace that its best engines were counted in") {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    const training::StepPlans plans = training::plans_without_training(
        builtin_model("resnet50", {{224, 224, 3}, 1000}),
        {.batch_size = 32, .precision = precision, .machine = "h100"});
    std::set<kernels::Index> planned;
    for (std::size_t id = 0; id < plans.full().tiled.instances.size(); ++id) {
      if (plans.full().node_of(id).op.starts_with("conv2d"))
        planned.insert(
            static_cast<kernels::Index>(plans.full().tiled.graph.tasks[id].workspace_bytes));
    }
    std::set<kernels::Index> counted;
    for (const kernels::Convolve& call : resnet50_cases(32, false, precision))
      counted.insert(call.workspace.bytes);
    CHECK(planned == counted);
  }
}

TEST_CASE("on Hopper a product's workspace grows to 32 MiB with its matrices, under any budget") {
  CHECK(kernels::MatMul::hopper_workspace_bytes(8192, 768, 768, 1) == 32 << 20U);
  CHECK(kernels::MatMul::hopper_workspace_bytes(512, 512, 64, 192) == 32 << 20U);
  Model model;
  model.set_output(linear(relu(linear(model.input("x", {256}), "first", {.outputs = 256})),
                          "second", {.outputs = 3}));
  const auto workspace = [&](int capability, bool is_tight) {
    const sim::InsertedCard card({.compute_capability = capability});
    TrainerOptions options{.batch_size = 4, .device = "cuda", .tile = 2};
    if (is_tight) options.device_memory = plan(model, options).minimum_device_bytes;
    train(model, options, 1);
    return sim::log().largest_product_workspace;
  };
  CHECK(workspace(90, false) > workspace(86, false));
  CHECK(workspace(90, true) == workspace(90, false));
}
