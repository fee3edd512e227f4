#include "overspill/doctor.hpp"

#include <fmt/format.h>
#include <tbb/info.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "devices/cpu_device.hpp"
#include "devices/cuda_module.hpp"
#include "devices/selection.hpp"
#include "execution/measurement.hpp"
#include "training/doctor_ranks.hpp"
#include "training/run_config.hpp"
#include "training/self_test.hpp"

namespace overspill {
namespace {

using Facts = nlohmann::ordered_json;

constexpr std::size_t kGibibyte = std::size_t{1} << 30U;

std::string first_word_of(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

bool has_nvidia_hardware() {
  std::error_code unreadable;
  const std::filesystem::directory_iterator bus("/sys/bus/pci/devices", unreadable);
  return std::any_of(begin(bus), end(bus), [](const auto& slot) {
    return first_word_of(slot.path() / "vendor") == "0x10de" &&
           first_word_of(slot.path() / "class").starts_with("0x03");
  });
}

std::string recommended_precision(const devices::Device& device) {
  return training::name_of(
      execution::reference_machine(device.description(), Precision::fp32).recommended);
}

Facts text_or_null(const std::string& text) { return text.empty() ? Facts() : Facts(text); }

class Examination {
 public:
  explicit Examination(std::string wanted) : wanted_(std::move(wanted)) {}

  Facts run() && {
    facts_ = {{"version", OVERSPILL_VERSION},
              {"ok", false},
              {"cpu",
               {{"threads", tbb::info::default_concurrency()},
                {"free_bytes", devices::available_host_bytes()},
                {"recommended_precision", recommended_precision(*devices::open_cpu({}))}}},
              {"driver", text_or_null(first_word_of("/sys/module/nvidia/version"))},
              {"driver_cuda", {}},
              {"cuda", {}},
              {"cudnn", {}},
              {"nccl", {{"version", {}}, {"all_reduce", {}}}},
              {"cards", Facts::array()},
              {"problems", Facts::array()}};
    const bool cpu_works = passes_self_test("cpu", facts_["cpu"]);
    if (devices::available_host_bytes() < 2 * kGibibyte) {
      report(fmt::format("only {} of host memory is free, and what leaves the card goes there",
                         format_bytes(devices::available_host_bytes())),
             "close other programs, or train with --strategy recompute");
    }
    const bool card_works = wanted_ != "cpu" && examine_cuda();
    training::examine_mpi(facts_);
    facts_["ok"] = !failed_ && (wanted_.starts_with("cuda") ? card_works : cpu_works);
    return std::move(facts_);
  }

 private:
  void report(const std::string& problem, const std::string& remedy) {
    facts_["problems"].push_back({{"problem", problem}, {"remedy", remedy}});
  }

  /// For a message of the back end's, which may have its remedy after the cause.
  void report_message(const std::string& prefix, const std::string& message) {
    const std::size_t end = std::min(message.find("; "), message.find(". "));
    if (end != std::string::npos)
      return report(prefix + message.substr(0, end), message.substr(end + 2));
    report(prefix + message,
           "check that nvidia-smi lists the card and that CUDA_VISIBLE_DEVICES does not hide it; "
           "after a driver update, reboot");
  }

  bool passes_self_test(const std::string& device, Facts& own) {
    own["self_test"] = true;
    try {
      training::self_test(device);
    } catch (const std::exception& failure) {
      own["self_test"] = false;
      failed_ = true;
      report(fmt::format("the self-test failed on {}: {}", device, failure.what()),
             "undo any overclocking, build again from clean, and if it still fails, report this "
             "output");
    }
    return own["self_test"];
  }

  bool examine_cuda() {
    const devices::CudaModule* module = nullptr;
    try {
      module = &devices::load_cuda_module();
    } catch (const std::runtime_error& failure) {
      const std::string cause = failure.what();
      if (cause.find("driver") == std::string::npos) {
        report(cause,
               "install the CUDA Toolkit and cuDNN 9, or use environment.yml; put their libraries "
               "on LD_LIBRARY_PATH, and build again");
      } else if (has_nvidia_hardware()) {
        report("there is an NVIDIA card, but " + cause,
               "install NVIDIA's driver, 525 or later for CUDA 12 and 580 for CUDA 13; in a "
               "container, start it with --gpus all");
      } else {
        report("no NVIDIA card was found, and " + cause,
               "none is needed to plan or to train on the CPU. With a card, install NVIDIA's "
               "driver; under WSL2, install it in Windows");
      }
      return false;
    }
    const devices::CudaFacts cuda = module->survey();
    facts_.update({{"driver_cuda", text_or_null(cuda.driver_cuda)},
                   {"cuda", cuda.cuda},
                   {"cudnn", cuda.cudnn}});
    if (!cuda.problem.empty()) report_message("", cuda.problem);
    std::vector<int> working;
    for (std::size_t index = 0; index < cuda.cards.size(); ++index) {
      const std::string device = fmt::format("cuda:{}", index);
      if (wanted_ != "auto" && device != fmt::format("cuda:{}", devices::card_index(wanted_)))
        continue;
      const devices::CardFacts& card = cuda.cards[index];
      Facts own{{"device", device},
                {"name", card.name},
                {"compute_capability", card.capability},
                {"total_bytes", card.total_bytes},
                {"free_bytes", card.free_bytes},
                {"copy_engines", card.copy_engines},
                {"pinnable_bytes", {}},
                {"link_bytes_per_second", {}},
                {"recommended_precision", {}},
                {"self_test", {}}};
      try {
        if (!card.problem.empty()) throw std::runtime_error(card.problem);
        examine_card(*module, device, card, own);
        if (passes_self_test(device, own)) working.push_back(static_cast<int>(index));
      } catch (const std::runtime_error& failure) {
        report_message(device + ": ", failure.what());
      }
      facts_["cards"].push_back(own);
    }
    if (cuda.problem.empty() && facts_["cards"].empty())
      report(fmt::format("there is no {} among {} cards", wanted_, cuda.cards.size()),
             "choose one that nvidia-smi lists; they count from 0");
    examine_nccl(*module, working);
    return !working.empty();
  }

  /// One card needs no NCCL, so there its absence is no problem.
  void examine_nccl(const devices::CudaModule& module, const std::vector<int>& cards) {
    const devices::NcclFacts nccl = module.examine_nccl(cards);
    facts_["nccl"]["version"] = text_or_null(nccl.version);
    if (!nccl.version.empty() && !cards.empty())
      facts_["nccl"]["all_reduce"] = nccl.problem.empty();
    if (!nccl.problem.empty() && (cards.size() > 1 || !nccl.version.empty()))
      report_message("", nccl.problem);
  }

  void examine_card(const devices::CudaModule& module, const std::string& name,
                    const devices::CardFacts& card, Facts& own) {
    constexpr double kSlowLink = 3e9;  // A quarter of what PCIe 3.0 x16 gives.
    const auto device = devices::select_device({.device = name}, devices::Purpose::train).device;
    const std::size_t tried =
        std::bit_floor(std::min(devices::available_host_bytes() / 2, 4 * kGibibyte));
    const std::size_t pinned = module.pinnable_bytes(tried);
    own["pinnable_bytes"] = pinned;
    own["recommended_precision"] = recommended_precision(*device);
    const std::size_t copied = std::min(device->free_bytes().value() / 2, kGibibyte / 32);
    const double speed = execution::measure_copies(*device, copied);
    if (pinned < tried) {
      device->limit_pinning(0);
      report(
          fmt::format("{}: the system pins only {} of host memory, and the rest is copied at "
                      "{:.1f} GB/s",
                      name, format_bytes(pinned), execution::measure_copies(*device, copied) / 1e9),
          "keep --host-memory below that, or leave WSL2 for native Linux");
    }
    if (card.copy_engines < 2) {
      report(fmt::format("{}: it has {}", name,
                         card.copy_engines == 1
                             ? "one copy engine, so uploads and downloads take turns"
                             : "no copy engine, so copies hold up compute"),
             "plans allow for that, and recompute more; there is nothing to change");
    }
    if (card.free_bytes < card.total_bytes / 2) {
      report(fmt::format("{}: only {} of its {} is free", name, format_bytes(card.free_bytes),
                         format_bytes(card.total_bytes)),
             "nvidia-smi lists the programs that hold its memory");
    }
    own["link_bytes_per_second"] = speed;
    if (speed < kSlowLink) {
      report(fmt::format("{}: its link carries only {:.1f} GB/s", name, speed / 1e9),
             "move the card to a slot with 16 lanes, without a riser; nvidia-smi -q shows the "
             "link's width");
    }
  }

  std::string wanted_;
  Facts facts_;
  bool failed_ = false;  ///< A self-test has.
};

}  // namespace

std::string diagnose(const std::string& device) {
  if (device != "cpu") devices::card_index(device);
  return Examination(device).run().dump(-1, ' ', false, Facts::error_handler_t::replace);
}

}  // namespace overspill
