#include <fmt/format.h>

#include "commands.hpp"
#include "console.hpp"
#include "launcher.hpp"
#include "training/doctor_ranks.hpp"
#include "training/shares.hpp"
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

std::string library_text(const char* name, const Json& library) {
  if (library["version"].is_null()) return fmt::format("{:<9} not installed\n", name);
  const Json& works = library["all_reduce"];
  return fmt::format("{:<9} {}; a small all-reduce {}\n", name, known(library["version"]),
                     works.is_null() ? "was not run"
                     : works == true ? "passed"
                                     : "FAILED");
}

/// A broken MPI may end the process that starts it, so it is tried in others.
void try_two_ranks(Json& facts) {
  if (facts["mpi"]["version"].is_null()) return;
  const std::string output =
      output_of_two_ranks({"doctor", "--device", "cpu", "--rank-timeout", "2"});
  const bool works = output.find("all-reduce passed") != std::string::npos;
  facts["mpi"]["all_reduce"] = works;
  if (works) return;
  facts["problems"].push_back(
      {{"problem", output.empty()
                       ? "MPI's library is there, but no mpirun is on the path"
                       : "two ranks could not exchange through MPI: " + output.substr(0, 600)},
       {"remedy",
        "install Open MPI or MPICH, so that mpirun and the library come from one package"}});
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
  if (!facts["cuda"].is_null()) text += library_text("nccl", facts["nccl"]);
  text += library_text("mpi", facts["mpi"]);
  int rank = 0;
  for (const Json& place : facts.value("ranks", Json::array()))
    text += fmt::format("rank {:<4} {}\n", rank++, known(place));
  for (const Json& problem : facts["problems"])
    text += fmt::format("problem   {}\n  remedy  {}\n", known(problem["problem"]),
                        known(problem["remedy"]));
  return facts["problems"].empty() ? text + "no problem was found\n" : text;
}

}  // namespace

int run_doctor(const Arguments& arguments) {
  const TrainerOptions& options = arguments.config.trainer;
  Json facts = Json::parse(diagnose(leads(options) ? options.device : "cpu"));
  options.ranks ? examine_team(options, facts) : try_two_ranks(facts);
  if (!leads(options)) return 0;
  print(arguments.json ? dump(facts) : diagnosis_text(facts));
  return facts["ok"] == true ? 0 : 1;
}

}  // namespace overspill::cli
