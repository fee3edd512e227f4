#include "cuda_sim/fibres.hpp"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/shared_memory.hpp"
#include "cuda_sim/streams.hpp"
#include "cuda_sim/traffic.hpp"
#include "devices/pages.hpp"

// The linker's marks: constants lie before `edata`, and statics, which shared memory is here,
// after.
extern "C" char __executable_start, edata, end;  // NOLINT(bugprone-reserved-identifier)

namespace overspill::sim {
namespace {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kWarp = 32;
constexpr std::size_t kMostArgumentBytes = 4096;
constexpr std::size_t kStackBytes = std::size_t{128} << 10U;

bool lies_in(const void* address, const void* begin, const void* last) {
  return std::greater_equal<>()(address, begin) && std::less<>()(address, last);
}

uint3 unravel(std::uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

std::uint64_t volume(dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

/// A stack and what runs on it. AddressSanitizer must be told of each switch.
struct Context {
  ucontext_t registers{};
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  std::array<void*, 5> resumption{};
  bool is_new = false;

  [[gnu::noinline]] void switch_to(Context& next) {
#ifdef __SANITIZE_ADDRESS__
    void* saved = nullptr;
    __sanitizer_start_switch_fiber(&saved, next.stack, next.stack_bytes);
    swapcontext(&registers, &next.registers);
    __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
#else  // swapcontext makes a system call, which would take most of a kernel's time.
    if (__builtin_setjmp(resumption.data()) == 0) next.resume();
#endif
  }
  [[noreturn, gnu::noinline]] void resume() {
    if (std::exchange(is_new, false)) setcontext(&registers);
    __builtin_longjmp(resumption.data(), 1);
  }
  /// A new fibre's first act, which also learns where its caller's stack is.
  static void arrive([[maybe_unused]] Context& caller) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, &caller.stack, &caller.stack_bytes);
#endif
  }
};

class GridRun;
thread_local GridRun* running = nullptr;

class GridRun {
 public:
  GridRun(const KernelCall& call, dim3 grid, dim3 block, unsigned seed)
      : call_(call), grid_(grid), block_(block), dice_(seed), threads_(volume(block)) {}

  void run() {
    if (tracer_ != nullptr) return trace();
    for (const unsigned block : ordered(volume(grid_))) run_block(block);
  }

  [[nodiscard]] uint3 thread_index() const { return unravel(current_, block_); }
  [[nodiscard]] uint3 block_index() const { return block_index_; }
  [[nodiscard]] dim3 block_size() const { return block_; }
  [[nodiscard]] dim3 grid_size() const { return grid_; }

  void barrier(int line) {
    threads_[current_].line = line;
    suspend(State::at_barrier);
  }

  std::uint64_t exchange(unsigned mask, std::uint64_t value, unsigned source) {
    if ((mask >> (current_ % kWarp) & mask >> source & 1U) == 0) {
      fail("a shuffle involves a lane that is not in its mask");
    }
    Thread& thread = threads_[current_];
    thread.mask = mask;
    thread.offered = value;
    thread.source = source;
    suspend(State::at_shuffle);
    return thread.received;
  }

  void observe(const void* instruction, const void* address, std::size_t bytes, bool is_write) {
    if (lies_in(address, stacks().data(), stacks().data() + kMostThreads * kStackBytes)) return;
    if (tracer_ != nullptr) {
      if (is_sampled_ && !lies_in(address, &__executable_start, &end))
        traffic_.access(current_, instruction, address, bytes, is_write);
      return;
    }
    if (touch(address, bytes, is_write ? Use::write : Use::read)) return;
    if (lies_in(address, &edata, &end)) {
      const char* broken = shared_.access(address, bytes, is_write, static_cast<int>(current_));
      if (broken != nullptr) fail(broken);
    } else if (is_write || !lies_in(address, &__executable_start, &edata)) {
      fail("a kernel touches memory that is not the device's");
    }
  }

  /// An exception cannot leave a fibre, so the scheduler throws it.
  void fail(const char* rule) {
    failure_ = rule;
    suspend(State::done);
  }

 private:
  enum class State : std::uint8_t { ready, at_barrier, at_shuffle, done };

  struct Thread {
    State state = State::ready;
    Context* fibre = nullptr;
    int line = 0;
    unsigned mask = 0;
    unsigned source = 0;
    std::uint64_t offered = 0;
    std::uint64_t received = 0;
  };

  static const devices::Pages& stacks() {
    static const devices::Pages pages(kMostThreads * kStackBytes);
    return pages;
  }

  std::vector<unsigned> ordered(std::size_t count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (card().thread_order == ThreadOrder::reverse) std::reverse(order.begin(), order.end());
    if (card().thread_order == ThreadOrder::random) std::shuffle(order.begin(), order.end(), dice_);
    return order;
  }

  void trace() {
    const std::size_t blocks = volume(grid_);
    const std::size_t samples = std::min(tracer_->sampled_blocks, blocks);
    Traffic total{reinterpret_cast<const void*>(call_.kernel), blocks, threads_.size()};
    for (std::size_t block = 0, sample = 0; block < blocks; ++block) {
      is_sampled_ = block == (2 * sample + 1) * blocks / (2 * samples);
      if (is_sampled_ || tracer_->runs_other_blocks) run_block(block);
      if (!is_sampled_) continue;
      traffic_.move_to(total, static_cast<double>(blocks) / static_cast<double>(samples));
      ++sample;
    }
    tracer_->launches.push_back(total);
  }

  void run_block(unsigned block) {
    block_index_ = unravel(block, grid_);
    shared_.start_block();
    std::fill(threads_.begin(), threads_.end(), Thread{});
    unstarted_ = ordered(threads_.size());
    std::reverse(unstarted_.begin(), unstarted_.end());
    for (std::size_t used = 0; !unstarted_.empty(); ++used) enter(new_fibre(used));
    while (release_shuffles() || release_barrier()) {
      for (const unsigned id : ordered(threads_.size())) {
        if (threads_[id].state != State::ready) continue;
        current_ = id;
        enter(*threads_[id].fibre);
      }
    }
  }

  Context& new_fibre(std::size_t index) {
    static std::vector<Context> fibres(kMostThreads);
    Context& fibre = fibres[index];
    if (fibre.stack == nullptr) getcontext(&fibre.registers);
    fibre.is_new = true;
    fibre.stack = fibre.registers.uc_stack.ss_sp = stacks().data() + index * kStackBytes;
    fibre.stack_bytes = fibre.registers.uc_stack.ss_size = kStackBytes;
    makecontext(
        &fibre.registers, [] { running->serve(); }, 0);
    return fibre;
  }

  void enter(Context& fibre) {
    fibre_ = &fibre;
    running = this;
    scheduler_.switch_to(fibre);
    running = nullptr;
    if (failure_ != nullptr) throw Fault(failure_);
  }

  /// One fibre serves thread after thread until one of them has to wait. Most kernels never do.
  [[gnu::no_sanitize_address]] void serve() {
    Context::arrive(scheduler_);
    alignas(16) std::array<std::byte, kMostArgumentBytes> argument;  // A kernel may read its stack.
    std::memcpy(argument.data(), call_.argument, call_.argument_bytes);
    while (!unstarted_.empty()) {
      current_ = unstarted_.back();
      unstarted_.pop_back();
      threads_[current_].fibre = fibre_;
      call_.invoke(call_.kernel, argument.data());
      threads_[current_].state = State::done;
    }
    fibre_->switch_to(scheduler_);
  }

  void suspend(State state) {
    threads_[current_].state = state;
    fibre_->switch_to(scheduler_);
  }

  bool release_shuffles() {
    std::vector<unsigned> released;
    for (unsigned id = 0; id < threads_.size(); ++id) {
      Thread& thread = threads_[id];
      const unsigned first = id - id % kWarp;
      bool complete = thread.state == State::at_shuffle;
      for (unsigned lane = 0; complete && lane < kWarp; ++lane) {
        if ((thread.mask >> lane & 1U) == 0) continue;
        complete = first + lane < threads_.size() &&
                   threads_[first + lane].state == State::at_shuffle &&
                   threads_[first + lane].mask == thread.mask;
      }
      if (!complete) continue;
      thread.received = threads_[first + thread.source].offered;
      released.push_back(id);
    }
    for (const unsigned id : released) threads_[id].state = State::ready;
    return !released.empty();
  }

  /// False if the block has ended.
  bool release_barrier() {
    const auto count = [&](State state) {
      return std::count_if(threads_.begin(), threads_.end(),
                           [&](const Thread& thread) { return thread.state == state; });
    };
    if (count(State::done) == std::ssize(threads_)) return false;
    require(count(State::at_shuffle) == 0, "a lane in a shuffle's mask never makes the call");
    for (Thread& thread : threads_) {
      require(thread.state == State::at_barrier && thread.line == threads_.front().line,
              "a block's threads do not all reach the same barrier");
      thread.state = State::ready;
    }
    shared_.pass_barrier();
    return true;
  }

  KernelCall call_;
  dim3 grid_;
  dim3 block_;
  std::minstd_rand dice_;
  std::vector<Thread> threads_;
  std::vector<unsigned> unstarted_;  ///< The next is last.
  uint3 block_index_{};
  unsigned current_ = 0;
  Context scheduler_;
  Context* fibre_ = nullptr;
  SharedMemory shared_;
  Tracer* tracer_ = card().tracer;
  bool is_sampled_ = false;
  BlockTraffic traffic_;
  const char* failure_ = nullptr;
};

}  // namespace

cudaError_t launch(const KernelCall& call, dim3 grid, dim3 block, std::size_t shared_bytes,
                   cudaStream_t stream) {
  return api_call(cudaErrorAssert, [&] {
    if (!card().has_code) return cudaErrorNoKernelImageForDevice;
    if (++log().launches == card().failing_launch) return cudaErrorLaunchOutOfResources;
    const bool is_loaded = log().kernels.contains(reinterpret_cast<const void*>(call.kernel));
    if (!is_loaded && free_bytes() < card().bytes_per_kernel) return cudaErrorMemoryAllocation;
    require(volume(grid) > 0 && grid.x <= 0x7fffffffU && grid.y <= 65535 && grid.z <= 65535,
            "a launch's grid is empty or past the limits");
    require(volume(block) > 0 && volume(block) <= kMostThreads && block.z <= 64,
            "a launch's block is empty or past the limits");
    require(call.argument_bytes <= kMostArgumentBytes, "a launch's argument is past the limits");
    require(shared_bytes == 0, "the stand-in has no dynamic shared memory");
    const auto* first = static_cast<const std::byte*>(call.argument);
    enqueue(stream, "kernel",
            [call, grid, block, argument = std::vector(first, first + call.argument_bytes),
             seed = card().seed + static_cast<unsigned>(log().launches)] {
              GridRun({call.kernel, call.invoke, argument.data(), argument.size()}, grid, block,
                      seed)
                  .run();
              log().kernels.insert(reinterpret_cast<const void*>(call.kernel));
            });
    return cudaSuccess;
  });
}

uint3 thread_index() { return running->thread_index(); }
uint3 block_index() { return running->block_index(); }
dim3 block_size() { return running->block_size(); }
dim3 grid_size() { return running->grid_size(); }
void barrier(int line) { running->barrier(line); }

std::uint64_t exchange(unsigned mask, std::uint64_t value, unsigned source) {
  return running->exchange(mask, value, source);
}

void report_misaligned() {
  GridRun* run = std::exchange(running, nullptr);
  if (run != nullptr) run->fail("a kernel makes a misaligned access");
}

void observe(const void* instruction, const void* address, std::size_t bytes, bool is_write) {
  // The linker may pick an instrumented copy of an inline function for our own use too.
  GridRun* run = std::exchange(running, nullptr);
  if (run != nullptr) run->observe(instruction, address, bytes, is_write);
  running = run;
}

}  // namespace overspill::sim
