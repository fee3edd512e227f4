// Runs each kind of task of an in-core step on the stand-in, at its real size, and prints what its
// kernels do to memory. bench/counts writes the request, as JSON on the standard input.
#include <sys/mman.h>

#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>
#include <overspill/overspill.hpp>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/traffic.hpp"
#include "execution/counts.hpp"
#include "training/step_plans.hpp"

using namespace overspill;
using execution::CompiledStep;
using nlohmann::json;

namespace {

constexpr std::size_t kRoomy = std::size_t{1} << 40U;

/// Runs our own kernels one call at a time, and describes each call.
class TracingLauncher final : public kernels::Launcher {
 public:
  TracingLauncher(devices::Device& device, sim::Tracer& tracer)
      : device_(device), tracer_(tracer) {}

  void launch(const kernels::Call& call) override {
    json& entry = calls.emplace_back(json{{"kernels", json::array()}});
    if (std::holds_alternative<kernels::MatMul>(call)) entry["library"] = "cuBLAS";
    if (std::holds_alternative<kernels::Convolve>(call)) entry["library"] = "cuDNN";
    if (entry.contains("library")) return;
    // Its kernels follow the indices that the ones before them wrote.
    tracer_.runs_other_blocks = std::holds_alternative<kernels::ReverseNeighbours>(call);
    tracer_.launches.clear();
    const std::size_t memsets = sim::log().memsets;
    device_.launch(call);
    device_.synchronize();
    entry["memsets"] = sim::log().memsets - memsets;
    for (const sim::Traffic& one : tracer_.launches) {
      // The distance from a known function finds the kernel in the program's symbols.
      entry["kernels"].push_back({{"offset", reinterpret_cast<std::intptr_t>(one.kernel) -
                                                 reinterpret_cast<std::intptr_t>(&sim::log)},
                                  {"blocks", one.blocks},
                                  {"threads", one.threads},
                                  {"used_bytes", one.used_bytes},
                                  {"sector_bytes", one.sector_bytes},
                                  {"moved_bytes", one.moved_bytes}});
    }
  }

  std::vector<json> calls;

 private:
  devices::Device& device_;
  sim::Tracer& tracer_;
};

/// Data matters only where it gives addresses: indices are spread evenly, and constants are real.
void fill_input(const ir::Graph& graph, ir::ValueId id, std::byte* memory, std::size_t bytes) {
  const ir::Value& value = graph.values[id];
  if (value.role == ir::Role::parameter) {
    const std::vector<std::byte>& constant = graph.parameters[value.index].constant;
    if (constant.size() == bytes) std::memcpy(memory, constant.data(), bytes);
  }
  if (value.type.element != ir::Element::i32 || !value.type.indices) return;
  const ir::IndexRange range = *value.type.indices;
  auto* words = reinterpret_cast<std::int32_t*>(memory);
  for (std::size_t i = 0; i < bytes / sizeof *words; ++i) {
    words[i] = static_cast<std::int32_t>((range.rising ? i : kernels::derive_key(1, i)) %
                                         range.count * range.stride);
  }
}

/// The addresses of the task's operands, and then that of its workspace.
std::vector<std::byte*> lay_out(const CompiledStep& step, std::size_t id, std::byte* arena) {
  const scheduler::Task& task = step.tiled.graph.tasks[id];
  const sim::DeviceAccess access;
  madvise(arena, scheduler::footprint(step.tiled.graph, task),
          MADV_DONTNEED);  // All is zero again.
  const ops::Values operands = step.node_of(id).operands();
  std::map<scheduler::ValueId, std::byte*> places;
  std::vector<std::byte*> addresses;
  for (const scheduler::ValueId value : task.operands()) {
    const std::size_t bytes = step.tiled.graph.values[value].bytes;
    if (places.emplace(value, arena).second) {
      if (addresses.size() < task.reads.size())
        fill_input(*step.program.graph, operands[addresses.size()], arena, bytes);
      arena += scheduler::aligned(bytes);
    }
    addresses.push_back(places[value]);
  }
  addresses.push_back(arena);
  return addresses;
}

json trace_calls(const CompiledStep& step, devices::Device& device, sim::Tracer& tracer) {
  const scheduler::TaskGraph& graph = step.tiled.graph;
  std::byte* arena =
      device.allocate(scheduler::bottleneck(graph).bytes, scheduler::kAlignment).device;
  // Tasks are alike if their nodes have the same attributes, and their operands the same sizes.
  std::map<std::pair<std::string, ir::Attributes>, std::vector<std::size_t>> alike;
  for (std::size_t id = 0; id < graph.tasks.size(); ++id) {
    ir::Attributes attributes = step.node_of(id).attributes;
    for (const char* label : {"name", "key"}) attributes.erase(label);
    // A task that has an operand twice, or changes one in place, moves other bytes.
    for (const execution::KernelCounts& call : execution::count_calls(step, id))
      attributes[std::to_string(attributes.size())] = static_cast<ir::Index>(call.bytes);
    alike[{execution::signature(step.program, step.tiled.instances[id]), attributes}].push_back(id);
  }
  json calls = json::array();
  for (const auto& [kind, ids] : alike) {
    const std::size_t id = ids.front();
    const std::vector<std::byte*> addresses = lay_out(step, id, arena);
    TracingLauncher launcher(device, tracer);
    step.launch(id, launcher, {}, std::span(addresses).first(addresses.size() - 1),
                {addresses.back(), static_cast<ir::Index>(graph.tasks[id].workspace_bytes)});
    const std::vector<execution::KernelCounts> counts = execution::count_calls(step, id);
    for (std::size_t i = 0; i < counts.size(); ++i) {
      calls.push_back(launcher.calls.at(i));
      calls.back().update({{"operator", step.node_of(id).op},
                           {"times", ids.size()},
                           {"launches", counts[i].launches},
                           {"bytes", counts[i].bytes}});
    }
  }
  return calls;
}

}  // namespace

int main() try {
  const json request = json::parse(std::cin);
  const Model model =
      request.contains("description")
          ? parse_model(request.at("description"))
          : builtin_model(request.at("builtin"), {request.at("shape"), request.at("classes")});
  const std::map<std::string, Optimizer> optimizers{
      {"sgd", Optimizer::sgd}, {"adam", Optimizer::adam}, {"adamw", Optimizer::adamw}};
  const std::map<std::string, Precision> precisions{
      {"fp32", Precision::fp32}, {"fp16", Precision::fp16}, {"bf16", Precision::bf16}};
  const TrainerOptions options{.batch_size = request.at("batch"),
                               .optimizer = optimizers.at(request.at("optimizer")),
                               .momentum = request.at("momentum"),
                               .precision = precisions.at(request.at("precision")),
                               .device = "cuda",
                               .device_memory = kRoomy,
                               .host_memory = kRoomy};
  sim::Tracer tracer;
  const sim::InsertedCard card(
      {.thread_order = sim::ThreadOrder::forward, .free_bytes = 2 * kRoomy, .tracer = &tracer});
  const devices::Selection selection = training::select_for_training(options);
  const training::StepPlans plans(model, options, selection, training::Timing::forbidden);
  std::cout << json{{"plan", json::parse(to_json(plans.summary()))},
                    {"calls", trace_calls(plans.full(), *selection.device, tracer)}}
            << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
