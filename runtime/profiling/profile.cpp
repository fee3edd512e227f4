#include "profiling/profile.hpp"

#include "io/text.hpp"
#include "profiling/what_if.hpp"
#include "scheduler/simulator.hpp"

namespace overspill {

Profile profiling::make_profile(const std::vector<execution::RecordedStep>& steps,
                                const training::StepPlans& plans, const std::string& machine,
                                bool predicted) {
  const PlanSummary& plan = plans.summary();
  auto findings = std::make_shared<Findings>();
  findings->predicted = predicted;
  findings->machine = machine;
  findings->plan = plan;
  // A budget that is merely what was free would dwarf the chart of a model that fits.
  findings->device_budget =
      plans.asked().budget_is_all_there_is && plan.device_bytes >= plan.in_core_bytes
          ? plan.device_bytes
          : plans.asked().device_budget;
  findings->timeline = make_timeline(steps);
  findings->analysis = analyse(findings->timeline);
  findings->analysis.summary.advice =
      advise(findings->analysis.summary, plan, plans.full(), plans.asked());
  findings->budgets = slowdown_by_budget(plan, plans.full(), plans.asked());
  return Profile(std::move(findings));
}

const ProfileSummary& Profile::summary() const { return findings_->analysis.summary; }

void Profile::write_trace(const std::filesystem::path& path) const {
  io::replace_text(path, profiling::trace_json(*findings_));
}

void Profile::write_report(const std::filesystem::path& path, const std::string& title) const {
  io::replace_text(path, profiling::report_html(*findings_, title));
}

Profile predict_profile(const Model& model, const TrainerOptions& options) {
  const training::StepPlans plans = training::plans_without_training(model, options);
  const execution::CompiledStep& step = plans.full();
  const scheduler::Link& link = plans.asked().machine.link;
  const scheduler::Prediction prediction = scheduler::simulate(step.tiled.graph, step.plan, link);
  execution::RecordedStep played{&step, 1, {0, prediction.seconds}};
  double last_upload = 0;
  for (std::uint32_t id = 0; id < step.plan.instructions.size(); ++id) {
    const scheduler::Instruction& instruction = step.plan.instructions[id];
    const double start = prediction.starts[id];
    played.happenings.push_back(
        {instruction.queue, instruction.subject, id, {start, start}, {start, prediction.ends[id]}});
    if (instruction.queue == scheduler::Queue::upload) last_upload = prediction.ends[id];
  }
  for (const scheduler::Carried& carried : step.plan.carried) {
    const double end = last_upload + link.seconds(step.tiled.graph.values[carried.value].bytes);
    played.happenings.push_back({scheduler::Queue::upload,
                                 carried.value,
                                 {},
                                 {last_upload, last_upload},
                                 {last_upload, end}});
  }
  return profiling::make_profile({played}, plans, plans.asked().machine.name, true);
}

}  // namespace overspill
