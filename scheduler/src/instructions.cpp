// Turns a schedule into instructions. The waits make the queues honour the schedule's intervals:
// a block is not reused until the step that ends its stay, and its download, have both finished.
// So any packing of those intervals is safe.
#include <algorithm>
#include <array>

#include "schedule.hpp"

namespace overspill::scheduler {
namespace {

struct Addresses {
  std::vector<std::size_t> device;  ///< By stay.
  std::vector<std::size_t> host;    ///< By host copy.
};

class Emitter {
 public:
  Emitter(const Schedule& schedule, const Addresses& addresses)
      : schedule_(schedule),
        addresses_(addresses),
        uploads_(schedule.steps.size()),
        downloads_(schedule.steps.size()),
        needs_upload_(schedule.steps.size(), kNoWait),
        needs_download_(schedule.steps.size() + 1, kNoWait),
        download_of_(schedule.host_copies.size(), kNoWait) {
    for (auto& waited : waited_) waited.fill(kNoWait);
    for (std::uint32_t id = 0; id < schedule.stays.size(); ++id) {
      const Stay& stay = schedule.stays[id];
      if (stay.source != kNone) uploads_[stay.begin].push_back(id);
      if (stay.target != kNone) downloads_[schedule.host_copies[stay.target].written].push_back(id);
      if (stay.resident) plan_.residents.push_back({stay.value, addresses.device[id]});
    }
  }

  Plan run() && {
    Index last_step = kNoWait;
    Index freeing_download = kNoWait;
    for (std::size_t at = 0; at < schedule_.steps.size(); ++at) {
      freeing_download = std::max(freeing_download, needs_download_[at]);
      for (const std::uint32_t id : uploads_[at]) {
        const Stay& stay = schedule_.stays[id];
        const Index upload = add_copy(Queue::upload, id, stay.source);
        wait(last_step);
        wait(std::max(freeing_download, download_of_[stay.source]));
        needs_upload_[stay.first_use] = upload;
      }
      last_step = add_step(schedule_.steps[at]);
      wait(needs_upload_[at]);
      wait(freeing_download);
      for (const std::uint32_t id : downloads_[at]) {
        const Stay& stay = schedule_.stays[id];
        const Index download = add_copy(Queue::download, id, stay.target);
        wait(last_step);
        download_of_[stay.target] = needs_download_[stay.end + 1] = download;
      }
    }
    return std::move(plan_);
  }

 private:
  using Index = std::int64_t;
  static constexpr Index kNoWait = -1;

  Index add(Instruction instruction) {
    plan_.instructions.push_back(std::move(instruction));
    return static_cast<Index>(plan_.instructions.size()) - 1;
  }

  Index add_copy(Queue queue, std::uint32_t stay, std::uint32_t host_copy) {
    return add({.queue = queue,
                .subject = schedule_.stays[stay].value,
                .device_offsets = {addresses_.device[stay]},
                .host_offset = addresses_.host[host_copy]});
  }

  Index add_step(const Step& step) {
    Instruction run{.queue = Queue::compute, .subject = step.task};
    for (const std::uint32_t stay : step.stays)
      run.device_offsets.push_back(addresses_.device[stay]);
    return add(std::move(run));
  }

  /// Makes the newest instruction wait for `earlier`, unless its queue has already passed that.
  void wait(Index earlier) {
    if (earlier == kNoWait) return;
    Instruction& waiter = plan_.instructions.back();
    Index& passed = waited_[static_cast<std::size_t>(waiter.queue)]
                           [static_cast<std::size_t>(plan_.instructions[earlier].queue)];
    if (earlier <= passed) return;
    passed = earlier;
    waiter.waits.push_back(static_cast<std::uint32_t>(earlier));
  }

  const Schedule& schedule_;
  const Addresses& addresses_;
  // By step: the stays whose copies are issued before it and after it.
  std::vector<std::vector<std::uint32_t>> uploads_;
  std::vector<std::vector<std::uint32_t>> downloads_;
  // By step: the last upload that it reads, and the last download whose block it may reuse.
  std::vector<Index> needs_upload_;
  std::vector<Index> needs_download_;
  std::vector<Index> download_of_;  ///< By host copy.
  std::array<std::array<Index, kQueueCount>, kQueueCount> waited_{};
  Plan plan_;
};

/// The lifetime of every host copy, by index. Those that lie in host slots take no bytes.
std::vector<Lifetime> spill_lifetimes(const Schedule& schedule, const TaskGraph& graph) {
  std::vector<Lifetime> blocks;
  for (const HostCopy& copy : schedule.host_copies) {
    const Value& value = graph.values[copy.value];
    blocks.push_back({copy.written, copy.last_read + 1,
                      value.role == Role::transient ? aligned(value.bytes) : 0});
  }
  return blocks;
}

}  // namespace

std::vector<Lifetime> device_lifetimes(const Schedule& schedule) {
  std::vector<Lifetime> blocks;
  for (const Stay& stay : schedule.stays) blocks.push_back({stay.begin, stay.end + 1, stay.bytes});
  return blocks;
}

Plan draft_plan(const Schedule& schedule, const TaskGraph& graph) {
  const Addresses zeros{std::vector<std::size_t>(schedule.stays.size()),
                        std::vector<std::size_t>(schedule.host_copies.size())};
  Plan plan = Emitter(schedule, zeros).run();
  plan.device_bytes = plan.peak_live_bytes = peak_live_bytes(device_lifetimes(schedule));
  plan.host_bytes = aligned(graph.slot_bytes) + peak_live_bytes(spill_lifetimes(schedule, graph));
  return plan;
}

Plan packed_plan(const Schedule& schedule, const TaskGraph& graph) {
  std::vector<Lifetime> blocks = device_lifetimes(schedule);
  const std::size_t peak = peak_live_bytes(blocks);
  // Residents go side by side above everything else, where they split no gap.
  for (std::size_t id = 0; id < blocks.size(); ++id) {
    if (schedule.stays[id].resident) blocks[id].bytes = 0;
  }
  Packing device = pack(blocks);
  for (std::size_t id = 0; id < blocks.size(); ++id) {
    if (!schedule.stays[id].resident) continue;
    device.offsets[id] = device.bytes;
    device.bytes += schedule.stays[id].bytes;
  }

  Packing host = pack(spill_lifetimes(schedule, graph));
  const std::size_t spill_start = aligned(graph.slot_bytes);
  for (std::size_t id = 0; id < host.offsets.size(); ++id) {
    const Value& value = graph.values[schedule.host_copies[id].value];
    host.offsets[id] =
        value.role == Role::transient ? spill_start + host.offsets[id] : value.host_offset;
  }

  const Addresses addresses{std::move(device.offsets), std::move(host.offsets)};
  Plan plan = Emitter(schedule, addresses).run();
  plan.device_bytes = device.bytes;
  plan.host_bytes = spill_start + host.bytes;
  plan.peak_live_bytes = peak;
  return plan;
}

}  // namespace overspill::scheduler
