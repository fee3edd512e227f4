#include <algorithm>
#include <iostream>
#include <new>

#include "arguments.hpp"
#include "console.hpp"
#include "launcher.hpp"
#include "membership.hpp"
#include "report.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kBudgetTooSmall = 3;

int run_command(const Words& words, Membership& membership) {
  std::optional<Arguments> arguments = parse_arguments(words);
  if (!arguments) return 0;
  if (!arguments->takes_ranks) return arguments->command(*arguments);
  const Words listed = listed_devices(arguments->config.trainer.device);
  if (const auto launch = devices::find_mpi_launch()) {
    membership.join(*launch, *arguments);
  } else if (listed.size() > 1) {
    return launch_ranks(listed, words);
  }
  const int status = arguments->command(*arguments);
  membership.finish();
  return leads(arguments->config.trainer) ? status : 0;
}

}  // namespace
}  // namespace overspill::cli

int main(int argc, char** argv) {
  using namespace overspill;
  using namespace overspill::cli;
  const std::vector<std::string> words(argv + 1, argv + argc);
  Membership membership;
  const auto fail = [&](int status, const std::exception& error, const std::string& cause) {
    const std::string message = membership.fail(error, cause, status != kFailure);
    std::cerr.clear();
    std::cerr << "overspill: error: " << printable(message) << '\n';
    if (std::count(words.begin(), words.end(), "--json") > 0) std::cout << error_json(message);
    return status;
  };
  survive_size_limits();
  try {
    return run_command(words, membership);
  } catch (const BudgetError& error) {
    const bool device = error.memory() == BudgetError::Memory::device;
    return fail(kBudgetTooSmall, error,
                (device ? "--device-memory: " : "--host-memory: ") + std::string(error.what()));
  } catch (const std::invalid_argument& error) {
    return fail(kBadInput, error, error.what());
  } catch (const std::bad_alloc& error) {
    return fail(kFailure, error, "this machine ran out of memory");
  } catch (const std::exception& error) {
    return fail(kFailure, error, error.what());
  }
}
