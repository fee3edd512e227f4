// Turns a schedule into instructions. Whatever reuses an address waits for its last tenant's last
// task and download, and for nothing else; an upload is issued as soon as that allows.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "schedule.hpp"

namespace overspill::scheduler {
namespace {

using Index = std::int64_t;
constexpr Index kNoWait = -1;

/// What must end before a stay's block can be written.
struct Vacancy {
  Index step = kNoWait;
  /// The step that a download follows, and its stay. They are issued in this order.
  std::pair<Index, Index> download{kNoWait, kNoWait};

  void join(const Vacancy& other) {
    step = std::max(step, other.step);
    download = std::max(download, other.download);
  }
};

Vacancy download_of(const Schedule& schedule, std::uint32_t host_copy) {
  if (host_copy == kNone || schedule.host_copies[host_copy].stay == kNone) return {};
  const HostCopy& copy = schedule.host_copies[host_copy];
  return {copy.written, {copy.written, copy.stay}};
}

std::vector<Vacancy> find_vacancies(const Schedule& schedule) {
  std::map<std::size_t, Vacancy> ranges{{0, {}}};
  const auto split = [&](std::size_t at) {
    const auto after = ranges.upper_bound(at);
    return ranges.emplace_hint(after, at, std::prev(after)->second);
  };
  std::vector<Vacancy> vacancies;
  vacancies.reserve(schedule.stays.size());
  for (const Stay& stay : schedule.stays) {
    Vacancy& vacancy = vacancies.emplace_back(download_of(schedule, stay.source));
    const auto last = split(stay.offset + stay.bytes);
    const auto first = split(stay.offset);
    for (auto range = first; range != last; ++range) vacancy.join(range->second);
    ranges.erase(std::next(first), last);
    first->second = {stay.last_use, download_of(schedule, stay.target).download};
  }
  return vacancies;
}

class Emitter {
 public:
  Emitter(const Schedule& schedule, const std::vector<std::size_t>& host_offsets)
      : schedule_(schedule),
        host_offsets_(host_offsets),
        vacancies_(find_vacancies(schedule)),
        upload_of_(schedule.stays.size(), kNoWait),
        download_of_(schedule.stays.size(), kNoWait) {
    for (auto& waited : waited_) waited.fill(kNoWait);
    for (std::uint32_t id = 0; id < schedule.stays.size(); ++id) {
      const Stay& stay = schedule.stays[id];
      lifetimes_.push_back({stay.first_use, stay.last_use + 1, stay.bytes});
      if (stay.source != kNone) uploads_.push_back(id);
      if (stay.target != kNone) downloads_.push_back(download_of(schedule, stay.target).download);
    }
    std::sort(downloads_.begin(), downloads_.end());
  }

  /// After `run`: by stay, from the issue of its upload to the wait for its download.
  [[nodiscard]] const std::vector<Lifetime>& lifetimes() const { return lifetimes_; }

  Plan run(const TaskGraph& graph) {
    plan_.instructions.reserve(schedule_.steps.size() + uploads_.size() + downloads_.size());
    latest_download_.assign(graph.values.size(), kNoWait);
    is_withheld_.reserve(graph.values.size());
    for (const Value& value : graph.values) is_withheld_.push_back(value.role == Role::returned);
    auto upload = uploads_.begin();
    auto download = downloads_.begin();
    while (now() < std::ssize(schedule_.steps)) {
      for (; upload != uploads_.end() && vacancies_[*upload].step < now(); ++upload)
        add_upload(*upload);
      const Step& step = schedule_.steps[now()];
      add_step(step);
      if (const std::optional<Yield>& yield = graph.tasks[step.task].yield) finish_yield(*yield);
      for (; download != downloads_.end() && download->first < now(); ++download) {
        download_of_[download->second] = add_copy(Queue::download, download->second, &Stay::target);
        latest_download_[schedule_.stays[download->second].value] = download_of_[download->second];
        wait(run_of_.back());
      }
    }
    hold_downloads_until(std::numeric_limits<Index>::max());
    for (const Stay& stay : schedule_.stays) {
      plan_.device_bytes = std::max(plan_.device_bytes, stay.offset + stay.bytes);
      if (!stay.resident) continue;
      if (graph.values[stay.value].role == Role::input) {
        plan_.carried.push_back({stay.value, stay.offset, stay.offset + stay.bytes / 2});
      } else {
        plan_.residents.push_back({stay.value, stay.offset});
      }
    }
    plan_.peak_live_bytes = peak_live_bytes(lifetimes_);
    return std::move(plan_);
  }

 private:
  /// The number of steps issued.
  [[nodiscard]] Index now() const { return std::ssize(run_of_); }

  Index add(Instruction instruction) {
    plan_.instructions.push_back(std::move(instruction));
    return std::ssize(plan_.instructions) - 1;
  }

  Index add_copy(Queue queue, std::size_t id, std::uint32_t Stay::*host_copy) {
    const Stay& stay = schedule_.stays[id];
    return add({queue, stay.value, {stay.offset}, host_offsets_[stay.*host_copy], {}});
  }

  void add_upload(std::uint32_t id) {
    if (is_withheld_[schedule_.stays[id].value]) return put_off_.push_back(id);
    upload_of_[id] = add_copy(Queue::upload, id, &Stay::source);
    lifetimes_[id].begin = now();
    if (vacancies_[id].step != kNoWait) wait(run_of_[vacancies_[id].step]);
    wait_for_download(vacancies_[id]);
  }

  void add_step(const Step& step) {
    Instruction run{.queue = Queue::compute, .subject = step.task};
    run.device_offsets.reserve(step.stays.size());
    Vacancy vacancy;
    Index upload = kNoWait;
    for (const std::uint32_t id : step.stays) {
      run.device_offsets.push_back(schedule_.stays[id].offset);
      upload = std::max(upload, upload_of_[id]);
      if (upload_of_[id] == kNoWait) vacancy.join(vacancies_[id]);
    }
    const Index index = add(std::move(run));
    wait(upload);
    wait_for_download(vacancy);
    run_of_.push_back(index);
  }

  /// Makes the newest instruction wait for what it hands over, and uploads what comes back.
  void finish_yield(const Yield& yield) {
    Index download = kNoWait;
    for (const ValueId value : yield.handed) download = std::max(download, latest_download_[value]);
    wait(download);
    hold_downloads_until(download);
    for (const ValueId value : yield.returned) is_withheld_[value] = false;
    for (const std::uint32_t id : std::exchange(put_off_, {})) add_upload(id);
  }

  void wait_for_download(const Vacancy& vacancy) {
    if (vacancy.download.second == kNoWait) return;
    wait(download_of_[vacancy.download.second]);
    hold_downloads_until(download_of_[vacancy.download.second]);
  }

  /// A downloaded block is live until something has waited for that download, or for a later one.
  void hold_downloads_until(Index awaited) {
    for (; settled_ < downloads_.size(); ++settled_) {
      const Index stay = downloads_[settled_].second;
      if (download_of_[stay] == kNoWait || download_of_[stay] > awaited) return;
      lifetimes_[stay].end = std::max<std::uint32_t>(lifetimes_[stay].end, now());
    }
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
  const std::vector<std::size_t>& host_offsets_;  ///< By host copy.
  std::vector<std::uint32_t> uploads_;            ///< Their stays, in order of need.
  std::vector<std::pair<Index, Index>> downloads_;
  std::size_t settled_ = 0;             ///< The downloads that are known to have ended.
  std::vector<std::uint32_t> put_off_;  ///< Uploads that wait for a yield, and let others pass.
  // By value.
  std::vector<bool> is_withheld_;  ///< The caller has yet to return it.
  std::vector<Index> latest_download_;
  // By stay.
  std::vector<Vacancy> vacancies_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Index> upload_of_;
  std::vector<Index> download_of_;
  std::vector<Index> run_of_;  ///< By step.
  std::array<std::array<Index, kQueueCount>, kQueueCount> waited_{};
  Plan plan_;
};

/// The lifetime of every host copy, by index. Those that lie in host slots take no bytes. Any
/// packing of these is safe: a download waits for its own step, and so for the uploads of all
/// earlier ones.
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

void pack_stays(Schedule& schedule) {
  std::vector<Lifetime> blocks;
  std::uint32_t previous_upload = 0;
  for (const Stay& stay : schedule.stays) {
    Lifetime& block = blocks.emplace_back(Lifetime{stay.first_use, stay.last_use + 1, stay.bytes});
    // Room for an upload to run one ahead of its need, and for a download to run beside the rest.
    if (stay.source != kNone) block.begin = std::exchange(previous_upload, stay.first_use);
    if (stay.target != kNone) block.end = schedule.steps.size();
  }
  const Packing packing = pack(blocks);
  for (std::size_t id = 0; id < blocks.size(); ++id)
    schedule.stays[id].offset = packing.offsets[id];
}

void compact_stays(Schedule& schedule, const TaskGraph& graph) {
  const std::vector<std::size_t> zeros(schedule.host_copies.size());
  Emitter emitter(schedule, zeros);
  emitter.run(graph);
  std::vector<std::size_t> offsets;
  offsets.reserve(schedule.stays.size());
  for (const Stay& stay : schedule.stays) offsets.push_back(stay.offset);
  const Packing packing = repack(emitter.lifetimes(), offsets);
  for (std::size_t id = 0; id < offsets.size(); ++id)
    schedule.stays[id].offset = packing.offsets[id];
  constexpr std::size_t kSpansPerStep = 100;
  schedule.work += 2 * offsets.size() + packing.work / kSpansPerStep;
}

Plan draft_plan(const Schedule& schedule, const TaskGraph& graph) {
  const std::vector<std::size_t> zeros(schedule.host_copies.size());
  Plan plan = Emitter(schedule, zeros).run(graph);
  plan.host_bytes = aligned(graph.slot_bytes) + peak_live_bytes(spill_lifetimes(schedule, graph));
  return plan;
}

Plan finished_plan(const Schedule& schedule, const TaskGraph& graph) {
  Packing host = pack(spill_lifetimes(schedule, graph));
  const std::size_t spill_start = aligned(graph.slot_bytes);
  for (std::size_t id = 0; id < host.offsets.size(); ++id) {
    const Value& value = graph.values[schedule.host_copies[id].value];
    host.offsets[id] =
        value.role == Role::transient ? spill_start + host.offsets[id] : value.host_offset;
  }
  Plan plan = Emitter(schedule, host.offsets).run(graph);
  plan.host_bytes = spill_start + host.bytes;
  return plan;
}

}  // namespace overspill::scheduler
