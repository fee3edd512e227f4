#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace overspill::test {

using Floats = std::vector<float>;

/// The back end under test: OVERSPILL_TEST_DEVICE, or else the CPU.
inline std::string test_device() {
  const char* name = std::getenv("OVERSPILL_TEST_DEVICE");
  return name != nullptr ? name : "cpu";
}

inline Floats random_floats(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(engine);
  return values;
}

/// The L2 distance over the L2 size of `expected`. NaN if either holds one.
template <class Actual, class Expected>
double relative_error(const std::vector<Actual>& actual, const std::vector<Expected>& expected) {
  REQUIRE(actual.size() == expected.size());
  double wrong = 0;
  double size = 1e-30;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    wrong += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::sqrt(wrong / size);
}

inline void check_mentions(const std::string& text, std::initializer_list<std::string> phrases) {
  for (const std::string& phrase : phrases) {
    CHECK_MESSAGE(text.find(phrase) != std::string::npos, "'", phrase, "' is not in: ", text);
  }
}

/// Requires `action` to throw an `Error` whose message has every phrase.
template <class Error = std::invalid_argument, class Action>
void check_refused(const Action& action, std::initializer_list<std::string> phrases) {
  try {
    action();
    FAIL_CHECK("nothing was thrown, but expected: ", *phrases.begin());
  } catch (const Error& error) {
    check_mentions(error.what(), phrases);
  }
}

}  // namespace overspill::test
