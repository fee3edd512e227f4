#include "progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "units.hpp"

namespace overspill::cli {
namespace {

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::int64_t total, std::string unit, std::int64_t earlier, Manner manner)
    : total_(total),
      unit_(std::move(unit)),
      earlier_(earlier),
      manner_(manner),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (on_terminal_ && drawn_) std::cerr << '\n';
}

void Progress::update(std::int64_t done, const std::string& detail) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (drawn_ && done < total_ && now - last_drawn_ < (on_terminal_ ? 100ms : 10s)) return;
  if (!drawn_ && manner_ == Manner::if_slow && now - start_ < 2s) return;
  drawn_ = true;
  last_drawn_ = now;

  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const double rate = static_cast<double>(done - earlier_) / elapsed;
  const std::string timing =
      done < total_
          ? format_duration(std::max(static_cast<double>(total_ - done) / rate, 1.0)) + " left"
          : "in " + format_duration(elapsed);
  const std::string text = fmt::format("{}/{}  {}  {:.{}f} {}/s  {}", done, total_, detail, rate,
                                       rate < 1 ? 3 : 1, unit_, timing);
  // A line that wraps cannot be redrawn, so the bar gives way first and then the text is cut.
  constexpr std::size_t kWidestBar = 24;
  const std::size_t room = on_terminal_ ? terminal_columns() - 1 : std::string::npos;
  const std::size_t width = std::min(kWidestBar, room - std::min(room, text.size() + 3));
  const std::string filled(width * done / total_, '=');
  const std::string line = width < 4 ? text : fmt::format("[{:<{}}] {}", filled, width, text);
  std::cerr << (on_terminal_ ? "\r" + line.substr(0, room) + "\033[K" : line + "\n") << std::flush;
}

}  // namespace overspill::cli
