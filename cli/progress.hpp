#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace overspill::cli {

/// A bar on stderr with a rate and the time left. Off a terminal, it prints a line now and then.
class Progress {
 public:
  enum class Manner : std::uint8_t { always, if_slow };

  /// `unit` names what is counted, in the plural. `earlier` of them were done before.
  Progress(std::int64_t total, std::string unit, std::int64_t earlier = 0,
           Manner manner = Manner::always);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(std::int64_t done, const std::string& detail);

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t total_;
  std::string unit_;
  std::int64_t earlier_;
  Manner manner_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_;
};

}  // namespace overspill::cli
