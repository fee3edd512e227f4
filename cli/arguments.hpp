#pragma once

#include "overspill/overspill.hpp"
#include "training/run_config.hpp"

namespace overspill::cli {

using namespace training;

/// The command line, parsed.
struct Arguments {
  int (*command)(const Arguments&) = nullptr;
  bool json = false;
  RunConfig config;
  bool takes_ranks = false;  ///< The command can run on several at once.
  double rank_timeout_seconds = 120;

  std::string out;  ///< For `prepare` and `predict`.
  std::string ply;
  bool sweep = false;
  std::optional<std::int64_t> planned_ranks;
  std::string printed_pass;
  std::optional<std::string> report;  ///< Empty text if no file was named.

  std::string source;  ///< For `prepare` and `inspect`.
  RawData raw_data = RawData::images;
  PrepareOptions preparation;
  InspectOptions inspection;
};

/// Returns nothing if it printed the help or the version. Throws std::invalid_argument on bad
/// usage.
std::optional<Arguments> parse_arguments(Words words);

}  // namespace overspill::cli
