#include "console.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>

#include "units.hpp"

namespace overspill::cli {
namespace {

std::atomic<int> caught = 0;

}  // namespace

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int number) { caught = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGUSR1, &action, nullptr);  // mpirun passes it on, and then waits for the ranks.
  std::signal(SIGPIPE, SIG_IGN);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup means it.
}

void survive_size_limits() { std::signal(SIGXFSZ, SIG_IGN); }

int caught_signal() { return caught; }

void note_signal(int number) { caught = number; }

void tell(const std::vector<std::string>& notes) {
  const char* over_bar = isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "";
  for (const std::string& note : notes)
    std::cerr << over_bar << "overspill: " << printable(note) << '\n';
}

void print(const std::string& result) {
  if (!(std::cout << result << std::flush)) throw std::runtime_error("cannot write to stdout");
}

}  // namespace overspill::cli
