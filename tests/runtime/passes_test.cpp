// Each pass, by what it prints.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <regex>

#include "models/access.hpp"
#include "passes/passes.hpp"
#include "support/models.hpp"
#include "training/print_graph.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

/// The example of docs/architecture.md.
Model tiny_model() {
  Model model;
  Tensor x = channels_first(model.input("image", {8, 8, 3}));
  x = relu(batch_norm(conv2d(x, "conv", {.outputs = 4, .kernel = 3, .bias = false}), "norm"));
  model.set_output(linear(flatten(x), "fc", {.outputs = 10, .bias = false}));
  return model;
}

/// The operators of a printed graph, in order.
std::string operators_in(const std::string& text) {
  const std::regex call(R"((\w+)\()");
  std::vector<std::string> names;
  for (std::sregex_iterator at(text.begin(), text.end(), call); at != std::sregex_iterator(); ++at)
    names.push_back((*at)[1]);
  return fmt::format("{}", fmt::join(names, " "));
}

std::string operators_after(const char* pass, const Model& model,
                            const TrainerOptions& options = options_for(4)) {
  return operators_in(training::print_graph(model, options, pass));
}

}  // namespace

TEST_CASE("a small model goes through every pass") {
  const Model model = tiny_model();
  CHECK(operators_after("model", model) == "view convolution batch_norm relu reshape linear");
  check_mentions(
      training::print_graph(model, options_for(4), "model"),
      {"f32[1, 8, 8, 3] = input image", "f32[1, 4, 6, 6] layout [0, 2, 3, 1] = convolution(",
       "f32[10, 144] per batch = parameter fc.weight"});
  CHECK(operators_after("layout", model) == "convolution batch_norm relu gather linear");
  const std::string norm = "conv2d norm_moments norm_coefficients norm_running_update normalize";
  CHECK(operators_after("decompose", model) == norm + " relu gather linear");
  CHECK(operators_after("fusion", model) == norm + " gather linear");
  const std::string forward = norm + " gather linear cross_entropy";
  CHECK(operators_after("loss", model) == forward);
  const std::string head = forward + " linear_weight_gradient linear_input_gradient";
  const std::string middle = " scatter norm_gradient_sums norm_gradient norm_parameter_gradients";
  CHECK(operators_after("autodiff", model) == head + middle + " conv2d_weight_gradient");
  CHECK(operators_after("optimiser", model) ==
        head + " update" + middle + " update update conv2d_weight_gradient update");
  CHECK(operators_after("guard", model)
            .starts_with("conv2d norm_moments norm_coefficients normalize gather linear "
                         "cross_entropy norm_running_update linear_weight_gradient"));

  TrainerOptions options = options_for(4);
  options.tile = 2;
  check_mentions(
      training::print_graph(model, options, "tiling"),
      {"conv2d on samples 0 to 1  # conv\nnorm_moments on samples 0 to 1  # norm\nconv2d on "
       "samples 2 to 3",
       "norm_moments on samples 2 to 3  # norm\nbarrier\nnormalize on samples 0 to 1",
       "cross_entropy on samples 2 to 3  # fc\nnorm_running_update on samples 0 to 3"});
  check_refused([&] { training::print_graph(model, options, "folding"); },
                {"no pass 'folding'", "autodiff"});
}

TEST_CASE("frozen layers get no gradient, and clipped updates wait for the last one") {
  TrainerOptions options = options_for(4);
  options.frozen = {"conv"};
  options.clip_gradient_norm = 1;
  CHECK(operators_after("optimiser", tiny_model(), options)
            .ends_with("gradient_norm scatter norm_gradient_sums norm_parameter_gradients "
                       "gradient_norm clip_factor update update update"));
}

TEST_CASE("an EdgeConv is fused so that no edge is stored") {
  Model model;
  const Tensor x = channels_first(model.input("cloud", {9, 3}));
  const Tensor edges =
      linear(edge_features(x, nearest_neighbours(x, 4)), "edge", {.outputs = 5, .bias = false});
  model.set_output(max_over(relu(batch_norm(edges, "norm")), 3));
  CHECK(operators_after("fusion", model) ==
        "neighbours edge_weight linear edge_moments norm_coefficients norm_running_update edge_max "
        "normalize");
}

TEST_CASE("a large weight is cut into slices of rows") {
  Model model;
  model.set_output(linear(model.input("x", {4096}), "wide", {.outputs = 4096}));
  CHECK(operators_after("slicing", model) == "linear linear concat");
  check_mentions(training::print_graph(model, options_for(4), "slicing"),
                 {"f32[2048, 4096] per batch = parameter wide.weight from 8388608"});
}

TEST_CASE("autodiff goes from several given gradients to any inputs and parameters") {
  ir::Graph graph;
  ops::Builder b(graph);
  const ir::ValueId x = graph.add_input("x", {{1, 3}});
  const ir::ValueId unused = graph.add_input("unused", {{1, 3}});
  const ir::ValueId weight = graph.declare({"w", {2, 3}});
  const ir::ValueId first = b.add("linear", {x, weight}, {{"inputs", 3}, {"outputs", 2}});
  graph.output = b.add("function", {x}, {{"function", "exp"}, {"a", 0}, {"b", 0}});
  graph.gradients = {{first, graph.add_input("d_first", {{1, 2}})},
                     {graph.output, graph.add_input("d_second", {{1, 3}})}};

  const ir::Graph by_input = passes::differentiate(graph, {x, unused});
  ops::check(by_input);
  const std::string text = ir::print(by_input);
  CHECK(operators_in(text) == "function function_gradient linear_input_gradient add");
  check_mentions(text, {"%7: f32[1, 3] = function_gradient(%0, %6,",
                        "%8: f32[1, 3] = linear_input_gradient(%5, %2,",
                        "%9: f32[1, 3] = add(%7, %8)", "gradient of %0 is %9"});
  CHECK(by_input.gradients.size() == 1);
  check_mentions(
      ir::print(passes::differentiate(graph, {weight})),
      {"%7: f32[2, 3] per batch = linear_weight_gradient(%5, %0,", "gradient of %2 is %7"});
}

TEST_CASE("the check finds a node out of order, and an output of the wrong size") {
  ir::Graph graph = ir::Access::graph(tiny_model());
  ops::check(graph);
  SUBCASE("order") {
    std::swap(graph.nodes[0], graph.nodes[1]);
    check_refused<std::logic_error>([&] { ops::check(graph); }, {"convolution comes before %1"});
  }
  SUBCASE("size") {
    graph.values[graph.output].type.shape = {1, 11};
    check_refused([&] { ops::check(graph); }, {"linear at fc has an output of the wrong size"});
  }
}
