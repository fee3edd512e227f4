#include "launcher.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>
#include <system_error>
#include <thread>

#include "console.hpp"
#include "devices/mpi_library.hpp"
#include "devices/selection.hpp"

namespace overspill::cli {
namespace {

/// For Open MPI, unless the user has set them. All ranks are here, so no network is opened.
void keep_to_this_machine() {
  for (const auto& [name, value] : {std::pair{"OMPI_MCA_btl", "self,vader"},
                                    {"OMPI_MCA_pml", "ob1"},
                                    {"OMPI_MCA_oob_tcp_if_include", "lo"},
                                    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
                                    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
                                    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                                    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}})
    setenv(name, value, 0);
}

/// In a process group of its own, since at Ctrl-C mpirun gives the ranks only a second to live.
pid_t start_mpirun(std::size_t ranks, const std::vector<std::string>& words, int output) {
  keep_to_this_machine();
  // By default a rank may get a single core, for both its step and the reading of its data.
  std::vector<std::string> line{devices::find_mpirun(),
                                "-n",
                                std::to_string(ranks),
                                "--bind-to",
                                "none",
                                std::filesystem::read_symlink("/proc/self/exe")};
  line.insert(line.end(), words.begin(), words.end());
  std::vector<char*> pointers(line.size() + 1);
  std::ranges::transform(line, pointers.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "starting mpirun");
  if (child > 0) return child;
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGTTOU, SIG_IGN);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (output >= 0) dup2(output, stream);
  }
  execv(pointers[0], pointers.data());
  _exit(127);
}

}  // namespace

std::vector<std::string> listed_devices(const std::string& list) {
  if (list.find(',') == std::string::npos) return {list};
  std::vector<std::string> names;
  std::istringstream parts(list + ",");
  for (std::string part; std::getline(parts, part, ',');) {
    if (list.starts_with("cuda:") && !part.starts_with("cuda:")) part.insert(0, "cuda:");
    if (part != "cpu" && !part.starts_with("cuda:"))
      throw std::invalid_argument("--device: expected a list such as cuda:0,1, not '" + list + "'");
    if (part != "cpu") part = fmt::format("cuda:{}", devices::card_index(part));
    if (part != "cpu" && std::ranges::count(names, part) > 0)
      throw std::invalid_argument("--device: " + part +
                                  " is named twice, but a card takes one rank");
    names.push_back(part);
  }
  return names;
}

int launch_ranks(const std::vector<std::string>& devices, const std::vector<std::string>& words) {
  if (devices::find_mpirun().empty()) {
    throw std::invalid_argument(
        "--device: several devices need MPI, and there is no mpirun on the path; install Open MPI "
        "or MPICH, as with apt-get install openmpi-bin or conda install openmpi");
  }
  catch_signals();
  const pid_t child = start_mpirun(devices.size(), words, -1);
  int status = 0;
  for (bool has_asked = false; waitpid(child, &status, WNOHANG) == 0;) {
    if (caught_signal() != 0 && !has_asked) has_asked = kill(child, SIGUSR1) == 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return caught_signal() != 0 && code == 128 + SIGUSR1 ? 128 + caught_signal() : code;
}

std::string output_of_two_ranks(const std::vector<std::string>& words) {
  std::array<int, 2> ends{};
  if (devices::find_mpirun().empty() || pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const pid_t child = start_mpirun(2, words, ends[1]);
  close(ends[1]);
  std::string output;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(ends[0], block.data(), block.size())) > 0;)
    output.append(block.data(), count);
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return output;
}

}  // namespace overspill::cli
