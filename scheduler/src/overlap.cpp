#include "overlap.hpp"

#include <algorithm>
#include <array>
#include <optional>

namespace overspill::scheduler {
namespace {

struct Block {
  std::size_t begin;
  std::size_t end;
};

std::vector<Block> blocks_of(const TaskGraph& graph, const Instruction& instruction) {
  const bool runs = runs_tasks(instruction.queue);
  const std::vector<ValueId> values =
      runs ? graph.tasks[instruction.subject].operands() : std::vector{instruction.subject};
  std::vector<Block> blocks;
  for (const std::size_t offset : instruction.device_offsets) {
    const std::size_t bytes = blocks.size() < values.size()
                                  ? graph.values[values[blocks.size()]].bytes
                                  : graph.tasks[instruction.subject].workspace_bytes;
    blocks.push_back({offset, offset + bytes});
  }
  return blocks;
}

bool meet(const std::vector<Block>& some, const std::vector<Block>& others) {
  return std::ranges::find_first_of(some, others, [](const Block& a, const Block& b) {
           return a.begin < b.end && b.begin < a.end;
         }) != some.end();
}

struct Issued {
  std::uint32_t instruction;
  std::vector<Block> blocks;
};

}  // namespace

void overlap_collectives(const TaskGraph& graph, Plan& plan) {
  std::vector<Issued> issued;
  std::array<std::size_t, kQueueCount> passed{};  // How many of those each queue has waited for.
  std::optional<std::uint32_t> last_task;
  std::vector<std::uint32_t> inherited;  // Waits that later tasks count on having passed.
  for (std::uint32_t id = 0; id < plan.instructions.size(); ++id) {
    Instruction& instruction = plan.instructions[id];
    std::vector<std::uint32_t>& waits = instruction.waits;
    const Task* task = runs_tasks(instruction.queue) ? &graph.tasks[instruction.subject] : nullptr;
    if (task != nullptr && task->collective) {
      inherited.insert(inherited.end(), waits.begin(), waits.end());
      if (last_task) waits.push_back(*last_task);
      instruction.queue = Queue::collective;
      issued.push_back({id, blocks_of(graph, instruction)});
      continue;
    }
    if (task != nullptr) {
      waits.insert(waits.end(), inherited.begin(), inherited.end());
      inherited.clear();
      last_task = id;
    }
    std::size_t& own_passed = passed.at(static_cast<std::size_t>(instruction.queue));
    if (own_passed == issued.size()) continue;
    const std::vector<Block> own = blocks_of(graph, instruction);
    for (std::size_t count = issued.size(); count > own_passed; --count) {
      if ((task == nullptr || !task->yield) && !meet(own, issued[count - 1].blocks)) continue;
      waits.push_back(issued[count - 1].instruction);
      own_passed = count;
      break;
    }
  }
}

}  // namespace overspill::scheduler
