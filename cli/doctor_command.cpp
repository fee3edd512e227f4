#include <fmt/format.h>

#include "commands.hpp"
#include "console.hpp"
#include "training/json.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

std::string known(const Json& text) { return text.is_null() ? "unknown" : printable(text); }

std::string self_test_text(const Json& device) {
  return device["self_test"].is_null() ? "not run"
         : device["self_test"] == true ? "passed"
                                       : "FAILED";
}

std::string card_text(const Json& card) {
  std::string text = fmt::format("{:<9} {}, compute capability {}, {} copy engines\n",
                                 known(card["device"]), known(card["name"]),
                                 known(card["compute_capability"]), card["copy_engines"].dump());
  if (card["link_bytes_per_second"].is_null()) return text + "          cannot be used\n";
  return text + fmt::format(
                    "          {} of {} free; {} of host memory could be pinned\n          link "
                    "{:.1f} GB/s; self-test {}; use --precision {}\n",
                    format_bytes(card["free_bytes"]), format_bytes(card["total_bytes"]),
                    format_bytes(card["pinnable_bytes"]),
                    card["link_bytes_per_second"].get<double>() / 1e9, self_test_text(card),
                    known(card["recommended_precision"]));
}

std::string diagnosis_text(const Json& facts) {
  const Json& cpu = facts["cpu"];
  std::string text =
      fmt::format("overspill {}\ncpu       {} threads, {} free; self-test {}; use --precision {}\n",
                  known(facts["version"]), cpu["threads"].dump(), format_bytes(cpu["free_bytes"]),
                  self_test_text(cpu), known(cpu["recommended_precision"]));
  if (!facts["cuda"].is_null()) {
    text += fmt::format("driver    {}, for CUDA up to {}\nlibraries CUDA {}, cuDNN {}\n",
                        known(facts["driver"]), known(facts["driver_cuda"]), known(facts["cuda"]),
                        known(facts["cudnn"]));
  }
  for (const Json& card : facts["cards"]) text += card_text(card);
  for (const Json& problem : facts["problems"])
    text += fmt::format("problem   {}\n  remedy  {}\n", known(problem["problem"]),
                        known(problem["remedy"]));
  return facts["problems"].empty() ? text + "no problem was found\n" : text;
}

}  // namespace

int run_doctor(const Arguments& arguments) {
  const Json facts = Json::parse(diagnose(arguments.config.trainer.device));
  print(arguments.json ? dump(facts) : diagnosis_text(facts));
  return facts["ok"] == true ? 0 : 1;
}

}  // namespace overspill::cli
