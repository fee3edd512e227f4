#include "execution/machines.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/text.hpp"

namespace overspill::execution {
namespace {

/// What such a card sustains, which is well under its data sheet. The H100's arithmetic is TF32.
struct Card {
  const char* flag;
  const char* model;  ///< As it appears in the driver's name for the card.
  double teraflops;
  double memory_gigabytes_per_second;
  double link_gigabytes_per_second;
  double gibibytes;
};

constexpr std::array kCards{
    Card{"gtx1050ti", "GTX 1050 Ti", 1.5, 90, 12, 4}, Card{"rtx2080", "RTX 2080", 7, 380, 12, 8},
    Card{"rtx3060", "RTX 3060", 8.5, 300, 24, 12},    Card{"rtx4090", "RTX 4090", 50, 850, 24, 24},
    Card{"h100", "H100", 150, 2800, 50, 80},
};
constexpr const Card& kTypicalCard = kCards[1];

Machine from_card(const Card& card) {
  constexpr double kLaunchSeconds = 10e-6;
  return {card.model,
          card.teraflops * 1e12,
          card.memory_gigabytes_per_second * 1e9,
          kLaunchSeconds,
          {card.link_gigabytes_per_second * 1e9, kLaunchSeconds},
          static_cast<std::size_t>(card.gibibytes * 0x1p30)};
}

Machine from_file(const std::string& path) {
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
  const std::string name = std::filesystem::path(path).stem();
  return from_card({"", name.c_str(), figure("tflops"), figure("memory_gb_per_second"),
                    figure("link_gb_per_second"), figure("memory_gib")});
}

}  // namespace

Machine named_machine(const std::string& name) {
  std::vector<std::string> flags;
  for (const Card& card : kCards) {
    if (name == card.flag) return from_card(card);
    flags.emplace_back(card.flag);
  }
  std::error_code unreachable;
  if (std::filesystem::exists(name, unreachable)) return from_file(name);
  throw std::invalid_argument(fmt::format(
      "there is no machine '{}'; choose from {}, or give a file", name, fmt::join(flags, ", ")));
}

Machine reference_machine(bool cuda, const std::string& hardware) {
  if (!cuda) return {"two CPU cores", 135e9, 35e9, 20e-6, {6e9, 20e-6, 2, 1 / 18e9}};
  for (const Card& card : kCards) {
    if (hardware.find(card.model) != std::string::npos) return from_card(card);
  }
  return from_card(kTypicalCard);
}

}  // namespace overspill::execution
