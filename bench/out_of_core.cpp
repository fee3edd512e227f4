// Step time and peak resident memory under a budget, beside the same model in core, on random data.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <iostream>
#include <overspill/overspill.hpp>
#include <random>

namespace {

using namespace overspill;

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

struct Workload {
  std::string model;
  std::int64_t batch;
  Shape shape;
  std::int64_t classes;
  std::size_t device_mebibytes;
};

std::vector<Workload> workloads() {
  return {{"convnet", 256, {28, 28, 1}, 10, 27},
          {"dgcnn-cls", 32, {1024, 3}, 40, 512},
          {"dgcnn-seg", 24, {4096, 9}, 13, 512},
          {"resnet50", 32, {224, 224, 3}, 6, 350},
          {"vgg16", 16, {224, 224, 3}, 10, 256}};
}

class Noise final : public Samples {
 public:
  explicit Noise(const Workload& work) : work_(work) {}

  [[nodiscard]] std::int64_t size() const override { return work_.batch; }
  [[nodiscard]] Shape sample_shape() const override { return work_.shape; }
  [[nodiscard]] std::int64_t labels_per_sample() const override {
    return work_.model == "dgcnn-seg" ? work_.shape[0] : 1;
  }
  /// A long period of random values, repeated, so that loading costs next to nothing.
  void read(std::span<const std::int64_t> /*indices*/, std::span<float> data,
            std::span<std::int32_t> labels) override {
    const std::size_t period = std::min<std::size_t>(data.size(), 100'003);
    std::generate_n(data.begin(), period, [&] { return normal_(random_); });
    for (std::size_t i = period; i < data.size(); ++i) data[i] = data[i - period];
    for (std::int32_t& label : labels) label = static_cast<std::int32_t>(random_() % work_.classes);
  }

 private:
  const Workload& work_;
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
};

struct Measurement {
  double seconds = 0;  ///< The median step, leaving out the first.
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  std::size_t resident_bytes = 0;
};

Measurement measure(const Workload& work, const TrainerOptions& options, int steps) {
  Trainer trainer(builtin_model(work.model, {work.shape, work.classes}), options);
  Noise samples(work);
  std::vector<double> seconds;
  trainer.fit(samples, {.steps = steps + 1, .learning_rate = 1e-3}, [&](const StepReport& report) {
    if (report.step > 1) seconds.push_back(report.seconds);
    return true;
  });
  std::sort(seconds.begin(), seconds.end());
  return {seconds[seconds.size() / 2], trainer.plan().device_bytes, trainer.plan().host_bytes};
}

/// In a process of its own, since a peak of resident memory cannot be reset.
std::optional<Measurement> measure_apart(const Workload& work, const TrainerOptions& options,
                                         int steps) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return std::nullopt;
  Measurement result;
  const pid_t child = fork();
  if (child == 0) {
    try {
      result = measure(work, options, steps);
      _exit(write(ends[1], &result, sizeof result) == sizeof result ? 0 : 1);
    } catch (const std::exception& error) {
      std::cerr << work.model << ": " << error.what() << '\n';
      _exit(1);
    }
  }
  close(ends[1]);
  const bool finished = read(ends[0], &result, sizeof result) == sizeof result;
  close(ends[0]);
  rusage usage{};
  wait4(child, nullptr, 0, &usage);
  result.resident_bytes = usage.ru_maxrss * 1024;
  return finished ? std::optional(result) : std::nullopt;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> models;
  TrainerOptions options{.momentum = 0.9, .device = "cpu"};
  int steps = 3;
  CLI::App app("Step time and memory under a budget, beside the same model in core.");
  app.add_option("models", models, "Only these (default: all)");
  app.add_option("--device", options.device, "cpu, cuda or cuda:N (default cpu)");
  app.add_option("--steps", steps, "Timed steps for each run (default 3)")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  std::cout
      << "Measured on " << options.device << ".\n\n"
      << "| Workload | Device | Host | Peak resident | Step | Unlimited: device | Step | Ratio |\n"
      << "|---|---|---|---|---|---|---|---|" << std::endl;
  int status = 0;
  for (const Workload& work : workloads()) {
    if (!models.empty() && std::count(models.begin(), models.end(), work.model) == 0) continue;
    options.batch_size = work.batch;
    options.device_memory.reset();
    const auto roomy = measure_apart(work, options, steps);
    options.device_memory = work.device_mebibytes * kMebibyte;
    const auto tight = measure_apart(work, options, steps);
    if (!roomy || !tight) {
      status = 1;
      continue;
    }
    std::cout << fmt::format("| {}, {} x {} | {} | {} | {} | {:.3f} s | {} | {:.3f} s | {:.2f} |",
                             work.model, work.batch, fmt::join(work.shape, " x "),
                             format_bytes(tight->device_bytes), format_bytes(tight->host_bytes),
                             format_bytes(tight->resident_bytes), tight->seconds,
                             format_bytes(roomy->device_bytes), roomy->seconds,
                             tight->seconds / roomy->seconds)
              << std::endl;
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
