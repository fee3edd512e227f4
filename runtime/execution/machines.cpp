#include "execution/machines.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "devices/selection.hpp"
#include "io/text.hpp"

namespace overspill::execution {
namespace {

/// What a card sustains in training, which is well under its data sheet.
struct Rates {
  double teraflops;
  double memory_gigabytes_per_second;
  double link_gigabytes_per_second;
  double fp16_teraflops = 0;  ///< Zero without tensor cores for that format.
  double bf16_teraflops = 0;
};

/// What one multiprocessor sustains in a clock cycle, and the link that such cards come with.
struct Generation {
  int first_capability;
  double fp32_flops;
  double tf32_flops;
  double narrow_flops;  ///< On tensor cores, if it has any.
  double link_gigabytes_per_second;
};

/// The rates that are marked are fitted to the published speeds in docs/performance.md. The others
/// are judged from those and from each generation's peak.
constexpr std::array kGenerations{
    Generation{0, 180, 180, 0, 9.7},   // Maxwell.
    Generation{60, 89, 89, 0, 12},     // Tesla P100.
    Generation{61, 180, 180, 0, 9.7},  // GeForce 10. The link is fitted.
    Generation{70, 89, 89, 170, 12},   // Volta and Turing. fp32 and fp16 are fitted.
    Generation{80, 89, 210, 400, 24},  // A100.
    Generation{86, 89, 96, 170,
               24},  // GeForce 30 and 40, whose two peaks are equal. TF32 is fitted.
    Generation{90, 128, 260, 500, 50},  // Hopper and Blackwell. TF32 is fitted.
    Generation{110, 89, 96, 170, 50},   // GeForce 50.
};

struct Card {
  const char* flag;
  const char* model;  ///< As it appears in the driver's name for the card.
  devices::CardAttributes attributes;
  double gibibytes;
};

constexpr std::array kCards{
    Card{"gtx1050ti", "GTX 1050 Ti", {61, 6, 1.392, 112}, 4},
    Card{"rtx2080", "RTX 2080", {75, 46, 1.71, 448}, 8},
    Card{"rtx2080ti", "RTX 2080 Ti", {75, 68, 1.545, 616}, 11},
    Card{"rtx3060", "RTX 3060", {86, 28, 1.777, 360}, 12},
    Card{"rtx3070", "RTX 3070", {86, 46, 1.725, 448}, 8},
    Card{"rtx4090", "RTX 4090", {89, 128, 2.52, 1008}, 24},
    Card{"h100", "H100", {90, 132, 1.98, 3352}, 80},
};

/// An estimate is no better than that, and cards of one model then tend to get the same tile.
double to_two_digits(double figure) {
  const double scale = std::pow(10.0, 1 - std::floor(std::log10(figure)));
  return std::round(figure * scale) / scale;
}

Rates rates_of(const devices::CardAttributes& card, Precision precision) {
  constexpr double kSustainedBandwidth = 0.84;
  // For a card that does not report them.
  constexpr double kUsualGigahertz = 1.5;
  constexpr double kUsualBandwidthPerMultiprocessor = 10;
  const Generation& generation =
      *std::find_if(kGenerations.rbegin(), kGenerations.rend(),
                    [&](const Generation& one) { return one.first_capability <= card.capability; });
  const int multiprocessors = std::max(card.multiprocessors, 1);
  const double gigahertz = card.gigahertz > 0 ? card.gigahertz : kUsualGigahertz;
  const double bandwidth = card.memory_gigabytes_per_second > 0
                               ? card.memory_gigabytes_per_second
                               : kUsualBandwidthPerMultiprocessor * multiprocessors;
  const double flops = precision == Precision::tf32 ? generation.tf32_flops : generation.fp32_flops;
  const auto teraflops = [&](double each) {
    return to_two_digits(each * multiprocessors * gigahertz / 1000);
  };
  const auto narrow = [&](kernels::Format format) {
    return kernels::has_tensor_cores(card.capability, format) ? teraflops(generation.narrow_flops)
                                                              : 0;
  };
  return {teraflops(flops), to_two_digits(kSustainedBandwidth * bandwidth),
          generation.link_gigabytes_per_second, narrow(kernels::Format::f16),
          narrow(kernels::Format::bf16)};
}

Machine from_rates(std::string name, const Rates& rates, double gibibytes, Precision precision) {
  constexpr double kLaunchSeconds = 3.8e-6;
  constexpr double kCopyLatencySeconds = 10e-6;
  const double narrow = precision == Precision::fp16   ? rates.fp16_teraflops
                        : precision == Precision::bf16 ? rates.bf16_teraflops
                                                       : 0;
  // Either halves the memory, but bf16 needs no loss scale, so its updates need not wait.
  const bool only_fp16_is_fast = rates.fp16_teraflops > 0 && rates.bf16_teraflops == 0;
  return {std::move(name),
          rates.teraflops * 1e12,
          rates.memory_gigabytes_per_second * 1e9,
          kLaunchSeconds,
          {rates.link_gigabytes_per_second * 1e9, kCopyLatencySeconds},
          static_cast<std::size_t>(gibibytes * 0x1p30),
          {},
          narrow * 1e12,
          only_fp16_is_fast ? Precision::fp16 : Precision::bf16};
}

Machine from_card(const Card& card, Precision precision) {
  return from_rates(card.model, rates_of(card.attributes, precision), card.gibibytes, precision);
}

Machine from_file(const std::string& path, Precision precision) {
  const auto refusal = [&](const std::string& problem) {
    return std::invalid_argument(path + ": " + problem);
  };
  nlohmann::json json;
  try {
    json = nlohmann::json::parse(io::read_text(path), nullptr, true, true);
  } catch (const nlohmann::json::exception& problem) {
    const std::string message = problem.what();
    throw refusal("it is not JSON:" + message.substr(message.find(']') + 1));
  }
  if (!json.is_object()) throw refusal("a machine's file must hold one JSON object");
  if (json.contains("version") && json["version"] != 1) throw refusal("its 'version' is not 1");
  const auto figure = [&](const char* key) {
    if (!json.contains(key) || !json[key].is_number() || json[key] < 1e-6 || json[key] > 1e6) {
      throw refusal(fmt::format("'{}' must be a number from 1e-6 to 1e6", key));
    }
    return json[key].get<double>();
  };
  const double fp32 = figure("tflops");
  const auto figure_or = [&](const char* key, double usual) {
    return json.contains(key) ? figure(key) : usual;
  };
  const double tf32 = figure_or("tf32_tflops", fp32);
  const Rates rates{precision == Precision::tf32 ? tf32 : fp32, figure("memory_gb_per_second"),
                    figure("link_gb_per_second"), figure_or("fp16_tflops", 0),
                    figure_or("bf16_tflops", 0)};
  return from_rates(std::filesystem::path(path).stem(), rates, figure("memory_gib"), precision);
}

}  // namespace

double Fabric::seconds(const scheduler::Collective& collective) const {
  // An all-reduce goes round twice, with a share of the bytes. Small ones take a tree's few hops.
  const bool sums = collective.kind == scheduler::Collective::Kind::all_reduce;
  const double bytes =
      static_cast<double>(collective.bytes) * (ranks - 1) * (sums ? 2.0 / ranks : 1);
  const double hops = sums ? 2 * std::ceil(std::log2(ranks)) : ranks - 1;
  return start_seconds + hops * hop_seconds + bytes / bytes_per_second;
}

Machine among_ranks(Machine machine, int ranks, bool are_cards) {
  constexpr double kLinksPerMachine = 2;
  constexpr double kNetworkBytesPerSecond = 3e9;  // 25 Gb/s Ethernet.
  if (!are_cards) {
    machine.fabric = {ranks, 2e9, 50e-6, 20e-6};
    return machine;
  }
  const int cards = std::min(ranks, devices::kCardsPerMachine);
  machine.link.bytes_per_second *= std::min(kLinksPerMachine / cards, 1.0);
  // GeForce cards exchange through the host, on the link that the plan's copies use too.
  machine.fabric = {ranks, machine.link.bytes_per_second / 2, 20e-6, 5e-6};
  if (ranks == cards) return machine;
  machine.fabric.bytes_per_second =
      std::min(machine.fabric.bytes_per_second, kNetworkBytesPerSecond);
  machine.fabric.hop_seconds = 10e-6;
  return machine;
}

Machine named_machine(const std::string& name, Precision precision) {
  std::vector<std::string> flags;
  for (const Card& card : kCards) {
    if (name == card.flag) return from_card(card, precision);
    flags.emplace_back(card.flag);
  }
  std::error_code unreachable;
  if (std::filesystem::exists(name, unreachable)) return from_file(name, precision);
  throw std::invalid_argument(fmt::format(
      "there is no machine '{}'; choose from {}, or give a file", name, fmt::join(flags, ", ")));
}

Machine reference_machine(const devices::Description& device, Precision precision) {
  if (!device.card) {
    Machine cores{"two CPU cores", 135e9, 35e9, 20e-6, {6e9, 20e-6, 2, 1 / 18e9}};
    if (device.multiplies_bf16) cores.recommended = Precision::bf16;
    if (device.multiplies_bf16 && precision == Precision::bf16)
      cores.narrow_flops_per_second = 2 * cores.flops_per_second;
    return cores;
  }
  for (const Card& card : kCards) {
    // The name alone would also match a "Ti", a "SUPER" or a laptop's card.
    if (device.hardware.find(card.model) != std::string::npos &&
        device.card->multiprocessors == card.attributes.multiprocessors)
      return from_card(card, precision);
  }
  return from_rates(device.hardware, rates_of(*device.card, precision), 0, precision);
}

}  // namespace overspill::execution
