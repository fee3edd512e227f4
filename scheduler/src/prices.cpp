#include "prices.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace overspill::scheduler {

Prices::Prices(double copy) {
  const double scale = std::max(copy, 1.0);
  table_.fill({1 / scale, copy / scale, copy / scale});
  for (std::size_t period = 0; period <= Uses::kPeriods; ++period)
    host_before_[period] = static_cast<double>(period) / Uses::kPeriods;
}

void Prices::learn_host(const TaskGraph& graph, const Uses& uses, const Schedule& schedule,
                        double rate) {
  std::vector<std::uint8_t> periods;  // By step.
  periods.reserve(schedule.steps.size());
  TaskId latest = 0;  // A recomputation falls in the period that the step has reached.
  for (const Step& step : schedule.steps) {
    latest = std::max(latest, step.task);
    periods.push_back(uses.period[latest]);
  }
  std::array<double, Uses::kPeriods + 1> held{};
  for (const HostCopy& copy : schedule.host_copies) {
    const Value& value = graph.values[copy.value];
    if (value.role != Role::transient) continue;
    held[periods[copy.written]] += static_cast<double>(value.bytes);
    held[periods[copy.last_read] + 1] -= static_cast<double>(value.bytes);
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  constexpr double kCrowded = 0.9;  // Of the most that it holds.
  const double crowded = kCrowded * *std::max_element(held.begin(), held.end());
  if (crowded == 0) return;
  std::array<double, Uses::kPeriods + 1> before{};
  for (std::size_t period = 0; period < Uses::kPeriods; ++period)
    before[period + 1] = before[period] + std::max(held[period] - crowded, 0.0);
  for (std::size_t period = 0; period <= Uses::kPeriods; ++period)
    host_before_[period] = std::lerp(host_before_[period], before[period] / before.back(), rate);
}

void Prices::learn(const TaskGraph& graph, const Uses& uses, const Link& link, const Plan& plan,
                   const Prediction& prediction, double rate) {
  // As the sweep charges them: a download in the period of its write, an upload in that of its use.
  std::vector<std::size_t> periods;
  TaskId next_task = 0;
  for (const Instruction& instruction : plan.instructions) {
    const bool runs = instruction.queue == Queue::compute;
    periods.push_back(runs || periods.empty() ? uses.period[next_task] : periods.back());
    if (runs && instruction.subject == next_task) ++next_task;
  }
  Table busy{};
  Table critical{};
  std::vector<std::size_t> read_in(graph.values.size());
  for (std::size_t id = plan.instructions.size(); id-- > 0;) {
    const Instruction& instruction = plan.instructions[id];
    double seconds = 0;
    if (instruction.queue == Queue::compute) {
      const Task& task = graph.tasks[instruction.subject];
      seconds = task.seconds;
      for (const ValueId value : task.reads) read_in[value] = periods[id];
      for (const ValueId value : task.updates) read_in[value] = periods[id];
    } else {
      seconds = link.seconds(graph.values[instruction.subject].bytes);
    }
    const std::size_t period =
        instruction.queue == Queue::upload ? read_in[instruction.subject] : periods[id];
    const auto queue = static_cast<std::size_t>(instruction.queue);
    busy[period][queue] += seconds;
    if (prediction.critical[id]) critical[period][queue] += seconds;
  }
  // Nothing is quite free, or the sweep could not tell a short copy from a long one.
  constexpr double kLeastPrice = 0.03;
  for (std::size_t period = 0; period < Uses::kPeriods; ++period) {
    for (std::size_t queue = 0; queue < kPricedQueues; ++queue) {
      const double share =
          busy[period][queue] > 0 ? critical[period][queue] / busy[period][queue] : 0;
      double& price = table_[period][queue];
      price = std::lerp(price, std::max(share, kLeastPrice), rate);
    }
  }
}

}  // namespace overspill::scheduler
