#include "devices/work_queue.hpp"

#include <algorithm>

namespace overspill::devices {

WorkQueue::WorkQueue() : thread_([this] { serve(); }) {}

WorkQueue::~WorkQueue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void WorkQueue::push(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  ++pushed_;
  has_work_.notify_one();
}

std::uint64_t WorkQueue::pushed() {
  const std::lock_guard lock(mutex_);
  return pushed_;
}

void WorkQueue::wait_for(std::uint64_t count) {
  std::unique_lock lock(mutex_);
  while (done_ < count) {
    wake_at_ = std::min(wake_at_, count);
    progressed_.wait(lock);
  }
}

void WorkQueue::rethrow_failure() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void WorkQueue::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) job();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    if (++done_ >= wake_at_) {
      wake_at_ = UINT64_MAX;
      progressed_.notify_all();
    }
  }
}

}  // namespace overspill::devices
