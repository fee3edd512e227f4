#include "devices/mpi_team.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "devices/device.hpp"

namespace overspill::devices {
namespace {

constexpr int kNoteTag = 1;
constexpr double kRollCallSeconds = 2;
/// A rank that fails between steps has done its part of the last one, which the others may finish.
constexpr double kGraceSeconds = 1;

void require_success(int status) {
  if (status != 0) throw std::runtime_error(fmt::format("MPI failed with error {}", status));
}

int mpi_count(std::size_t count) {
  if (count > INT_MAX) throw std::runtime_error("MPI cannot exchange 2^31 elements at once");
  return static_cast<int>(count);
}

}  // namespace

std::shared_ptr<MpiTeam> MpiTeam::start(const MpiLaunch& launch, double timeout_seconds) {
  constexpr int kSerialized = 2;  // MPI_THREAD_SERIALIZED: any thread may call, one at a time.
  const MpiLibrary mpi(launch.family);
  int threads = 0;
  int rank = 0;
  int size = 0;
  require_success(mpi.init_thread(nullptr, nullptr, kSerialized, &threads));
  require_success(mpi.comm_rank(mpi.world, &rank));
  require_success(mpi.comm_size(mpi.world, &size));
  if (size != launch.ranks) {
    throw std::runtime_error(
        fmt::format("{} ranks were started, but {} sees {}; use the mpirun that came with it",
                    launch.ranks, mpi.version, size));
  }
  if (threads < kSerialized)
    throw std::runtime_error(mpi.version + " was built without threads; install another build");
  return std::make_shared<MpiTeam>(mpi, rank, size, timeout_seconds);
}

void MpiTeam::all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
  const int count = mpi_count(own.size());
  complete([&](MpiLibrary::Handle* request) {
    return mpi_.iallgather(own.data(), count, mpi_.bytes, all.data(), count, mpi_.bytes, mpi_.world,
                           request);
  });
}

void MpiTeam::all_reduce(std::span<const float> own, std::span<float> sums) {
  complete([&](MpiLibrary::Handle* request) {
    return mpi_.iallreduce(own.data(), sums.data(), mpi_count(own.size()), mpi_.floats, mpi_.sum,
                           mpi_.world, request);
  });
}

/// MPI moves data only while it is polled. Polling soon gives way to short sleeps, since on the CPU
/// this thread shares its core with the kernels.
void MpiTeam::complete(const std::function<int(MpiLibrary::Handle*)>& start) {
  constexpr double kEagerSeconds = 100e-6;
  MpiLibrary::Handle request = 0;
  const double began = clock_seconds();
  std::unique_lock lock(mutex_);
  require_success(start(&request));
  for (int is_done = 0;; lock.lock()) {
    MpiLibrary::Status status{};
    if (is_done == 0) require_success(mpi_.test(&request, &is_done, &status));
    if (is_done != 0 && present_.empty()) return;  // A roll call ends the run in any case.
    lock.unlock();
    const double waited = clock_seconds() - began;
    if (waited < kEagerSeconds) continue;
    check(waited);
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 8, 500e-6)));
  }
}

void MpiTeam::send(const Note& note) {
  const Note& lasting = sent_.emplace_back(note);
  for (int other = 0; other < size(); ++other) {
    MpiLibrary::Handle request = 0;
    if (other != rank())
      mpi_.isend(&lasting, sizeof lasting, mpi_.bytes, other, kNoteTag, mpi_.world, &request);
  }
}

void MpiTeam::receive() {
  for (MpiLibrary::Status status{};;) {
    int has_come = 0;
    require_success(mpi_.iprobe(mpi_.any_source, kNoteTag, mpi_.world, &has_come, &status));
    if (has_come == 0) return;
    Note note;
    require_success(
        mpi_.recv(&note, sizeof note, mpi_.bytes, mpi_.any_source, kNoteTag, mpi_.world, &status));
    if (!alarmed_at_) alarmed_at_ = clock_seconds();
    if (note.kind == Note::Kind::present) {
      present_[note.rank] = note.waited_seconds;
    } else if (!failure_) {
      failure_ = note;
    }
  }
}

void MpiTeam::check(double waited_seconds) {
  const std::lock_guard lock(mutex_);
  receive();
  if (failure_) {
    if (waited_seconds < kGraceSeconds) return;
    const std::string message = fmt::format("rank {}: {}", failure_->rank, failure_->text.data());
    if (failure_->kind == Note::Kind::bad_input) throw RankError<std::invalid_argument>(message, 0);
    throw RankError<std::runtime_error>(message, 0);
  }
  if (present_.empty() && waited_seconds < timeout_seconds_ * (is_stepping_ ? 1 : 10)) return;
  if (present_.emplace(rank(), waited_seconds).second)
    send({Note::Kind::present, rank(), waited_seconds});
  if (!alarmed_at_) alarmed_at_ = clock_seconds();
  if (clock_seconds() - *alarmed_at_ > kRollCallSeconds) name_the_absent();
}

void MpiTeam::name_the_absent() const {
  const auto [latest, earliest] = std::minmax_element(
      present_.begin(), present_.end(), [](auto a, auto b) { return a.second < b.second; });
  std::vector<int> absent;
  for (int other = 0; other < size(); ++other) {
    if (!present_.contains(other)) absent.push_back(other);
  }
  if (absent.empty()) absent = {latest->first};  // It came while the roll was called.
  throw RankError<std::runtime_error>(
      fmt::format("rank {} has kept the others waiting for {:.0f} s, so it hangs or is lost; if it "
                  "is only slow, raise --rank-timeout",
                  fmt::join(absent, " and rank "), earliest->second),
      present_.begin()->first);
}

void MpiTeam::finish() {
  is_stepping_ = false;
  any(false);
  mpi_.finalize();
}

void MpiTeam::announce_failure(const std::string& message, bool is_bad_input) {
  Note note{is_bad_input ? Note::Kind::bad_input : Note::Kind::failure, rank()};
  message.copy(note.text.data(), note.text.size() - 1);
  const std::lock_guard lock(mutex_);
  send(note);
}

void MpiTeam::linger(double seconds) {
  for (const double end = clock_seconds() + seconds; clock_seconds() < end;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::lock_guard lock(mutex_);
    receive();
  }
}

}  // namespace overspill::devices
