#include "execution/measurement.hpp"

#include <set>
#include <thread>

#include "support/models.hpp"
#include "training/step_plans.hpp"

using namespace overspill;

namespace {

/// Runs nothing, but takes long over each kind of kernel's first launch, as loading one does.
class SlowLoader final : public devices::Device {
 public:
  static constexpr std::chrono::duration<double> kLoading{0.15};

  [[nodiscard]] const devices::Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::size_t> free_bytes() const override { return std::nullopt; }
  devices::Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) override {
    memory_.resize(device_bytes + host_bytes);
    return {memory_.data() + host_bytes, memory_.data()};
  }
  void release() override {}
  void launch(const kernels::Call& call) override {
    if (loaded_.insert(call.index()).second) std::this_thread::sleep_for(kLoading);
  }
  void copy(devices::Stream, std::size_t, std::size_t, std::size_t) override {}
  void join(const std::shared_ptr<devices::Team>& /*team*/) override {}
  void exchange(const devices::Exchange& /*exchange*/) override {}
  void record(devices::Stream, std::size_t) override {}
  void wait(devices::Stream, std::size_t) override {}
  void wait_on_host(std::size_t) override {}
  void synchronize() override {}
  void begin_span(devices::Stream, const std::string&) override {}
  void end_span(devices::Stream) override {}
  std::vector<devices::Span> take_spans() override { return {}; }

 private:
  devices::Description description_;
  std::vector<std::byte> memory_;
  std::set<std::size_t> loaded_;
};

}  // namespace

TEST_CASE("a slow first call is never taken for a task's cost") {
  Model model;
  model.set_output(linear(model.input("x", {4}), "fc", {.outputs = 3}));
  const training::StepPlans plans = training::plans_without_training(model, test::options_for(2));
  SlowLoader device;
  std::map<std::string, double> seconds;
  execution::measure_tasks(device, plans.full(), 0, seconds);
  CHECK(seconds.size() > 3);
  for (const auto& task : seconds)
    CHECK_MESSAGE(task.second < SlowLoader::kLoading.count() / 2, task.first);
}
