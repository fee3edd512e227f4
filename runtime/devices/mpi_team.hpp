#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "devices/mpi_library.hpp"
#include "devices/team.hpp"

namespace overspill::devices {

/// The ranks that mpirun started. No call into MPI blocks, so a rank that waits still hears of
/// another's failure. One that has waited too long calls the roll, and names who does not answer.
class MpiTeam final : public Team {
 public:
  /// Starts MPI, once in a process. Before `begin_steps` and in `finish`, a rank is waited for ten
  /// times as long.
  static std::shared_ptr<MpiTeam> start(const MpiLaunch& launch, double timeout_seconds);
  MpiTeam(MpiLibrary mpi, int rank, int size, double timeout_seconds)
      : Team(rank, size), mpi_(std::move(mpi)), timeout_seconds_(timeout_seconds) {}

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override;
  void all_reduce(std::span<const float> own, std::span<float> sums) override;
  void check(double waited_seconds) override;
  void begin_steps() override { is_stepping_ = true; }

  /// Waits for the others, and ends MPI. A process that exits without this ends the whole job.
  void finish();
  /// Makes the others' exchanges throw this.
  void announce_failure(const std::string& message, bool is_bad_input);
  /// Keeps answering for so long, while another rank saves the run and ends the job.
  void linger(double seconds);

 private:
  struct Note {
    enum class Kind : std::uint8_t { present, failure, bad_input } kind = Kind::present;
    int rank = 0;
    double waited_seconds = 0;
    std::array<char, 2000> text{};
  };

  void complete(const std::function<int(MpiLibrary::Handle*)>& start);
  void send(const Note& note);
  void receive();
  [[noreturn]] void name_the_absent() const;

  MpiLibrary mpi_;
  double timeout_seconds_;
  bool is_stepping_ = false;
  std::mutex mutex_;       ///< Over MPI and the members below.
  std::deque<Note> sent_;  ///< MPI reads them later.
  std::optional<Note> failure_;
  std::map<int, double> present_;     ///< How long each rank that has answered the roll had waited.
  std::optional<double> alarmed_at_;  ///< When the first note came or went.
};

}  // namespace overspill::devices
