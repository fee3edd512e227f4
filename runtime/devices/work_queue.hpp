#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace overspill::devices {

/// A thread that runs jobs in order. After one throws, the rest are skipped but still count as
/// done, so nothing that waits for them hangs.
class WorkQueue {
 public:
  WorkQueue();
  /// Finishes the jobs that are queued.
  ~WorkQueue();
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  void push(std::function<void()> job);
  /// The number of jobs pushed so far.
  [[nodiscard]] std::uint64_t pushed();
  /// Blocks until the first `count` jobs are done.
  void wait_for(std::uint64_t count);
  /// Throws what a job threw, if one did.
  void rethrow_failure();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::deque<std::function<void()>> jobs_;
  std::uint64_t pushed_ = 0;
  std::uint64_t done_ = 0;
  /// The least count that a waiter wants, so that the others' jobs wake nobody.
  std::uint64_t wake_at_ = UINT64_MAX;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace overspill::devices
