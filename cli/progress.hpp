#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace overspill::cli {

/// A bar on stderr with a rate and the time left. Off a terminal, it prints a line now and then.
class Progress {
 public:
  /// `unit` names what is counted, in the plural.
  Progress(std::int64_t total, std::string unit);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(std::int64_t done, const std::string& detail);

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t total_;
  std::string unit_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_;
};

}  // namespace overspill::cli
