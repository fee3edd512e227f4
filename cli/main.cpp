#include <algorithm>
#include <iostream>
#include <new>

#include "arguments.hpp"
#include "console.hpp"
#include "report.hpp"
#include "units.hpp"

namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kBudgetTooSmall = 3;

}  // namespace

int main(int argc, char** argv) {
  using namespace overspill;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto fail = [&](int status, const std::string& message) {
    std::cerr << "overspill: error: " << cli::printable(message) << '\n';
    if (std::count(words.begin(), words.end(), "--json") > 0) std::cout << cli::error_json(message);
    return status;
  };
  cli::survive_size_limits();
  try {
    const auto arguments = cli::parse_arguments(words);
    return arguments ? arguments->command(*arguments) : 0;
  } catch (const BudgetError& error) {
    const bool device = error.memory() == BudgetError::Memory::device;
    return fail(kBudgetTooSmall,
                (device ? "--device-memory: " : "--host-memory: ") + std::string(error.what()));
  } catch (const std::invalid_argument& error) {
    return fail(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFailure, "this machine ran out of memory");
  } catch (const std::exception& error) {
    return fail(kFailure, error.what());
  }
}
