#include "execution/plan_cache.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <iterator>
#include <sstream>

#include "kernels/elementwise.hpp"
#include "scheduler/random_graph.hpp"
#include "support/files.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using execution::PlanCache;

std::string text_of(const scheduler::Plan& plan) {
  std::string text =
      fmt::format("{} {} {}", plan.device_bytes, plan.host_bytes, plan.peak_live_bytes);
  for (const auto& one : plan.residents)
    text += fmt::format(" r{}@{}", one.value, one.device_offset);
  for (const auto& one : plan.carried)
    text += fmt::format(" c{}@{},{}", one.value, one.device_offset, one.spare_offset);
  for (const auto& one : plan.instructions) {
    text += fmt::format("\n{} {} {} {} {}", static_cast<int>(one.queue), one.subject,
                        one.device_offsets, one.host_offset, one.waits);
  }
  return text;
}

struct StoredPlans {
  const Scratch scratch;
  const std::filesystem::path folder = scratch / "plans";
  PlanCache cache{folder, PlanCache::HostBudget::exact};
  scheduler::TaskGraph graph = layered_graph(30, 1 << 20, 5e-3);
  scheduler::Request request{.device_bytes = 10 << 20, .link = kLink};

  [[nodiscard]] std::vector<std::filesystem::path> files() const {
    std::error_code missing;
    return {std::filesystem::directory_iterator(folder, missing), {}};
  }

  /// Whether `ask` searched, which ends in a new file.
  bool searches(const std::function<void()>& ask) const {
    const Scratch witnesses;
    for (const auto& file : files())
      std::filesystem::create_hard_link(file, witnesses.path() / file.filename());
    ask();
    return std::ranges::any_of(
        files(), [](const auto& file) { return std::filesystem::hard_link_count(file) == 1; });
  }

  /// The same for a plan, which must be the planner's own.
  [[nodiscard]] bool plans_anew() const {
    return searches([&] {
      CHECK(text_of(cache.make_plan(graph, request)) ==
            text_of(scheduler::make_plan(graph, request)));
    });
  }
};

}  // namespace

TEST_CASE_FIXTURE(StoredPlans, "a stored plan or estimate is the planner's own") {
  const auto estimate = [&] {
    CHECK(cache.estimate_seconds(graph, request) == scheduler::estimate_seconds(graph, request));
  };
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    graph = seed == 0 ? layered_graph(200, 1 << 20, 5e-3) : random_graph(seed);
    request.device_bytes = scheduler::bottleneck(graph).bytes * (seed == 0 ? 30 : 1 + seed % 2);
    CHECK(plans_anew());
    CHECK_FALSE(plans_anew());
    CHECK(searches(estimate));
    CHECK_FALSE(searches(estimate));
  }
}

TEST_CASE_FIXTURE(StoredPlans, "any change to the tasks or the request is planned anew") {
  const std::vector<std::function<void()>> changes{
      [] {},
      [&] { request.device_bytes += 256; },
      [&] { request.host_bytes = 1 << 30; },
      [&] { request.strategy = scheduler::Strategy::offload; },
      [&] { request.link.bytes_per_second *= 2; },
      [&] { request.link.latency_seconds *= 2; },
      [&] { request.link.engines = 1; },
      [&] { request.link.interference_seconds_per_byte = 1e-12; },
      [&] { graph.values[3].bytes -= 4; },
      [&] { graph.slot_bytes += 256; },
      [&] { graph.values.back().host_offset += 256; },
      [&] { graph.values[0].role = scheduler::Role::state; },
      [&] { graph.tasks[3].seconds *= 1.001; },
      [&] { graph.tasks[3].workspace_bytes = 4; },
      [&] { graph.tasks[3].recomputable = false; },
      [&] { graph.tasks[3].reads.push_back(1); },
      [&] { graph.tasks[3].updates.push_back(0); },
      [&] { graph.tasks.emplace_back(); },
      [&] { graph.tasks.back().yield.emplace(); },
      [&] {
        graph.tasks.back().yield = scheduler::Yield{{60}, {}};
      },
      [&] { graph.barriers = {30}; },
      [&] { graph.leaves_device_empty = true; }};
  for (std::size_t i = 0; i < changes.size(); ++i) {
    CAPTURE(i);
    changes[i]();
    CHECK(plans_anew());
    CHECK(files().size() == i + 1);
  }
}

TEST_CASE_FIXTURE(StoredPlans, "a plan for a default host budget serves others that it suits") {
  cache = {folder, PlanCache::HostBudget::varying};
  request.host_bytes = 1 << 30;
  const std::size_t roomy = cache.make_plan(graph, request).host_bytes;
  request.host_bytes = 900 << 20;
  CHECK_FALSE(plans_anew());
  request.host_bytes = roomy / 2;  // It does not fit that.
  CHECK(plans_anew());
  CHECK_FALSE(plans_anew());
  request.host_bytes = 1 << 30;  // And the plan that does was held back.
  CHECK(plans_anew());
}

TEST_CASE_FIXTURE(StoredPlans, "a damaged or unsafe plan is made again") {
  CHECK(plans_anew());
  const std::filesystem::path file = files().at(0);
  const std::string whole = read_file(file);
  const auto check_replaced = [&](const std::string& text) {
    write_file(file, text);
    CHECK(plans_anew());
    CHECK(read_file(file) == whole);
  };
  for (const std::string& text : {std::string(), std::string("\0x", 2), "1" + whole, whole + whole,
                                  whole.substr(0, whole.size() / 2), std::string(40, '9')})
    check_replaced(text);

  // With a matching checksum, only the reader and the verifier stand in the way.
  using Numbers = std::vector<std::uint64_t>;
  std::istringstream stream(whole);
  Numbers numbers(std::istream_iterator<std::uint64_t>(stream), {});
  numbers.pop_back();
  const auto sealed = [&](const Numbers& words) {
    std::uint64_t hash = std::stoull(file.stem(), nullptr, 16);
    for (const std::uint64_t word : words) hash = kernels::derive_key(hash, word);
    return fmt::format("{} {}\n", fmt::join(words, " "), hash);
  };
  REQUIRE(sealed(numbers) == whole);
  for (const std::size_t kept : {std::size_t{1}, std::size_t{6}, numbers.size() - 1})
    check_replaced(sealed({numbers.begin(), numbers.begin() + kept}));
  const auto with = [&](std::size_t place, std::uint64_t word) {
    Numbers changed = numbers;
    changed[place] = word;
    return sealed(changed);
  };
  check_replaced(with(1, 256));                         // An arena that its blocks overrun.
  check_replaced(with(1, request.device_bytes + 256));  // One over the budget.
  check_replaced(with(4, UINT64_MAX));                  // An endless list.
  check_replaced(with(numbers.size() - 1, 0));          // A wait for the wrong instruction.
}

TEST_CASE_FIXTURE(StoredPlans, "a cache that cannot be written is no obstacle") {
  write_file(folder, "not a folder");
  CHECK_FALSE(plans_anew());
  CHECK(cache.estimate_seconds(graph, request) == scheduler::estimate_seconds(graph, request));
}

TEST_CASE_FIXTURE(StoredPlans, "a full cache drops the plans that were used longest ago") {
  cache = {folder, PlanCache::HostBudget::exact, 50'000};
  write_file(folder / "notes.txt", "not a plan");
  const auto plans_anew_in = [&](std::size_t mebibytes) {
    for (const auto& file : files()) {  // A file's clock is coarse.
      std::filesystem::last_write_time(
          file, std::filesystem::last_write_time(file) - std::chrono::seconds(1));
    }
    request.device_bytes = mebibytes << 20U;
    return plans_anew();
  };
  for (const std::size_t mebibytes : {10, 11, 12}) CHECK(plans_anew_in(mebibytes));
  CHECK_FALSE(plans_anew_in(10));
  CHECK(plans_anew_in(13));
  CHECK(files().size() == 4);
  CHECK_FALSE(plans_anew_in(10));
  CHECK(plans_anew_in(11));
  CHECK(read_file(folder / "notes.txt") == "not a plan");
}

TEST_CASE_FIXTURE(StoredPlans,
                  "the weights are the same with no cache, a cold one and a warm one") {
  const Model model = small_cnn(0.3, 10).model;
  TrainerOptions options = options_for(7);
  options.momentum = 0.9;
  options.last_batch_size = 3;
  options.device_memory = plan(model, options).in_core_bytes / 3;  // The tile is chosen too.
  const Weights uncached = train(model, options, 3);
  options.cost_cache = scratch.path();
  const auto train_again = [&] { CHECK(train(model, options, 3) == uncached); };
  CHECK(searches(train_again));
  CHECK_FALSE(searches(train_again));
}
