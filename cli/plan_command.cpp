#include <bit>

#include "commands.hpp"
#include "console.hpp"
#include "launcher.hpp"
#include "report.hpp"
#include "training/print_graph.hpp"

namespace overspill::cli {
namespace {

/// Plans at falling device budgets, from the in-core size of `asked` to near its least.
std::vector<SweepPoint> sweep_budgets(const Model& model, TrainerOptions options,
                                      const PlanSummary& asked) {
  constexpr std::size_t kMostPoints = 9;
  // Only some tiles have measured costs, and rows must be comparable.
  options.cost_cache.clear();
  std::vector<SweepPoint> points;
  for (std::size_t budget = asked.in_core_bytes;
       budget >= asked.minimum_device_bytes && points.size() < kMostPoints;
       budget = std::bit_floor(budget - 1)) {
    options.device_memory = budget;
    SweepPoint& point = points.emplace_back(SweepPoint{budget});
    try {
      point.plan = plan(model, options);
    } catch (const BudgetError& refusal) {
      point.least_host_bytes = refusal.least_bytes();
    }
  }
  return points;
}

/// A host budget that is too small may do with more of the device, which a sweep still shows.
PlanSummary plan_or_sweep(const Arguments& arguments, const Job& job) {
  try {
    return plan(job.model, job.trainer);
  } catch (const BudgetError& refusal) {
    if (!arguments.sweep || arguments.json || refusal.memory() != BudgetError::Memory::host) throw;
    TrainerOptions roomy = job.trainer;
    roomy.host_memory = refusal.least_bytes();
    print(sweep_text(sweep_budgets(job.model, job.trainer, plan(job.model, roomy))));
    throw;
  }
}

}  // namespace

int run_plan(const Arguments& arguments) {
  RunConfig config = arguments.config;
  const Words listed = listed_devices(config.trainer.device);
  config.trainer.device = listed.front();
  if (const auto ranks = static_cast<int>(arguments.planned_ranks.value_or(listed.size()));
      ranks > 1)
    config.trainer.ranks = std::make_shared<Ranks>(Ranks{ranks});
  const Job job = make_job(config);
  tell(job.warnings);
  if (!arguments.printed_pass.empty()) {
    const std::string text = training::print_graph(job.model, job.trainer, arguments.printed_pass);
    print(arguments.json ? dump(Json{{"graph", text}}) : text);
    return 0;
  }
  const PlanSummary summary = plan_or_sweep(arguments, job);
  tell(summary.notes);
  if (!arguments.json) print(overview_text(job, summary) + layers_text(summary));
  if (arguments.report)
    tell({"the predicted report is in " + write_predicted_report(arguments, job).string()});
  std::vector<SweepPoint> sweep;
  if (arguments.sweep) sweep = sweep_budgets(job.model, job.trainer, summary);
  if (arguments.json) print(as_json(summary, sweep));
  if (!arguments.json && arguments.sweep) print(sweep_text(sweep));
  return 0;
}

}  // namespace overspill::cli
