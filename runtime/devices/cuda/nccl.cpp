#include "devices/cuda/nccl.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "devices/cuda/handles.hpp"
#include "devices/cuda/nccl_library.hpp"

namespace overspill::devices::cuda {
namespace {

void check_nccl(ncclResult_t status, const char* doing) {
  if (status == ncclSuccess) return;
  throw std::runtime_error(
      std::string("NCCL failed while ") + doing + ": " + load_nccl().error_string(status) + "; " +
      (status == ncclSystemError ? "a container needs --shm-size=1g or --ipc=host, and " : "") +
      "NCCL_DEBUG=WARN shows the cause");
}

std::string nccl_version() {
  int code = 0;
  check_nccl(load_nccl().get_version(&code), "asking for its version");
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

/// Unlike ncclCommDestroy, it never waits for a rank that is gone. Nothing is queued by then.
struct AbortCommunicator {
  void operator()(ncclComm_t communicator) const { load_nccl().abort(communicator); }
};
using OwnedCommunicator = std::unique_ptr<ncclComm, AbortCommunicator>;

DeviceMemory zeros_on_card(std::size_t bytes, cudaStream_t stream) {
  void* block = nullptr;
  check_cuda(cudaMalloc(&block, bytes), "allocating memory to try NCCL in");
  DeviceMemory owner(block);
  check_cuda(cudaMemsetAsync(block, 0, bytes, stream), "clearing memory to try NCCL in");
  return owner;
}

class WatchedCommunicator final : public Communicator {
 public:
  WatchedCommunicator(Team& team, ncclComm_t handle) : team_(team), handle_(handle) {}
  ~WatchedCommunicator() override {
    std::unique_lock lock(state_);
    is_closing_ = true;
    lock.unlock();
    woken_.notify_one();
    watcher_.join();
    if (!failure_) AbortCommunicator()(handle_);  // Otherwise the watcher has.
  }

  void issue(const Exchange& e, cudaStream_t stream) override {
    std::unique_lock state(state_);
    busy_since_ = clock_seconds();
    state.unlock();
    const std::lock_guard calls(calls_);
    rethrow_failure();
    const ncclResult_t status =
        e.sums ? nccl_.all_reduce(e.own, e.result, e.bytes / sizeof(float), ncclFloat, ncclSum,
                                  handle_, stream)
               : nccl_.all_gather(e.own, e.result, e.bytes, ncclChar, handle_, stream);
    rethrow_failure();
    check_nccl(status, "issuing a collective");
  }

  void rest() override {
    const std::lock_guard lock(state_);
    busy_since_.reset();
  }

  void rethrow_failure() override {
    const std::lock_guard lock(state_);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  /// The host may be blocked in any CUDA call while a collective waits, so this needs a thread.
  void watch() {
    using namespace std::chrono_literals;
    std::unique_lock lock(state_);
    while (!failure_) {
      if (woken_.wait_for(lock, 100ms, [&] { return is_closing_; })) return;
      if (!busy_since_) continue;
      try {
        team_.check(clock_seconds() - *busy_since_);
        ncclResult_t status = ncclSuccess;
        if (const std::unique_lock calls(calls_, std::try_to_lock); calls)
          check_nccl(nccl_.async_error(handle_, &status), "checking on its peers");
        check_nccl(status, "exchanging with another rank");
      } catch (const std::exception&) {
        failure_ = std::current_exception();
      }
    }
    lock.unlock();
    // A call that holds the lock for long is stuck behind a collective, and only this frees it.
    const std::unique_lock calls(calls_, 1s);
    nccl_.abort(handle_);
  }

  const NcclLibrary& nccl_ = load_nccl();
  Team& team_;
  ncclComm_t handle_;
  std::timed_mutex calls_;  ///< A communicator takes one call at a time.
  std::mutex state_;        ///< Over the members below.
  std::condition_variable woken_;
  std::optional<double> busy_since_;  ///< The latest issue.
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::thread watcher_{[this] { watch(); }};
};

void try_all_reduce(const std::vector<int>& cards) {
  const NcclLibrary& nccl = load_nccl();
  std::vector<ncclComm_t> handles(cards.size());
  check_nccl(nccl.init_all(handles.data(), static_cast<int>(cards.size()), cards.data()),
             "connecting the cards");
  const PinnedMemory host = try_to_pin(cards.size() * sizeof(float));
  auto* values = static_cast<float*>(host.get());
  std::vector<DeviceMemory> cells;
  std::vector<OwnedStream> streams;
  const std::vector<OwnedCommunicator> owners(handles.begin(), handles.end());
  if (!host) throw std::runtime_error("no host memory can be pinned");
  const auto cell = [&](std::size_t card) { return static_cast<float*>(cells[card].get()); };
  const auto copy = [&](std::size_t card, void* to, const void* from, cudaMemcpyKind kind) {
    check_cuda(cudaMemcpyAsync(to, from, sizeof(float), kind, streams[card].get()), "copying");
    check_cuda(cudaStreamSynchronize(streams[card].get()), "running an all-reduce");
  };
  float expected = 0;
  for (std::size_t i = 0; i < cards.size(); ++i) {
    check_cuda(cudaSetDevice(cards[i]), "selecting the card");
    cells.push_back(zeros_on_card(2 * sizeof(float), streams.emplace_back(make_stream()).get()));
    expected += values[i] = static_cast<float>(i + 1);
    copy(i, cell(i), values + i, cudaMemcpyHostToDevice);
  }
  // One thread may drive several ranks only inside a group.
  check_nccl(nccl.group_start(), "starting a group");
  ncclResult_t status = ncclSuccess;
  for (std::size_t i = 0; i < cards.size() && status == ncclSuccess; ++i)
    status =
        nccl.all_reduce(cell(i), cell(i) + 1, 1, ncclFloat, ncclSum, handles[i], streams[i].get());
  check_nccl(nccl.group_end(), "running an all-reduce");
  check_nccl(status, "issuing an all-reduce");
  for (std::size_t i = 0; i < cards.size(); ++i) {
    check_cuda(cudaSetDevice(cards[i]), "selecting the card");
    copy(i, values + i, cell(i) + 1, cudaMemcpyDeviceToHost);
    if (values[i] != expected)
      throw std::runtime_error("NCCL's all-reduce gave a wrong sum; try NCCL_P2P_DISABLE=1");
  }
}

}  // namespace

std::shared_ptr<Communicator> connect(Team& team, cudaStream_t stream) {
  const std::vector<std::string> versions = team.gather_lists(nccl_version());
  for (std::size_t rank = 1; rank < versions.size(); ++rank) {
    if (versions[rank] == versions[0]) continue;
    throw std::invalid_argument("rank " + std::to_string(rank) + " has NCCL " + versions[rank] +
                                ", but rank 0 has " + versions[0] +
                                "; install the same everywhere");
  }
  ncclUniqueId id{};
  if (team.rank() == 0) check_nccl(load_nccl().get_unique_id(&id), "making an id");
  ncclComm_t handle = nullptr;
  check_nccl(load_nccl().init_rank(&handle, team.size(), team.gather(id).front(), team.rank()),
             "connecting the ranks");
  auto communicator = std::make_shared<WatchedCommunicator>(team, handle);

  // NCCL connects an algorithm's buffers at its first use, and chooses the algorithm by size.
  constexpr std::size_t kLargest = std::size_t{16} << 20U;
  const DeviceMemory memory = zeros_on_card(2 * kLargest, stream);
  auto* own = static_cast<std::byte*>(memory.get());
  for (std::size_t bytes = 16; bytes <= kLargest; bytes *= 16) {
    communicator->issue({true, own, own + kLargest, bytes}, stream);
    if (bytes * team.size() <= kLargest)
      communicator->issue({false, own, own + kLargest, bytes}, stream);
  }
  const cudaError_t status = cudaStreamSynchronize(stream);
  communicator->rest();
  communicator->rethrow_failure();
  check_cuda(status, "warming up NCCL");
  return communicator;
}

NcclFacts examine_nccl(const std::vector<int>& cards) {
  NcclFacts facts;
  try {
    facts.version = nccl_version();
    if (!cards.empty()) try_all_reduce(cards);
  } catch (const std::runtime_error& failure) {
    facts.problem = failure.what();
  }
  return facts;
}

}  // namespace overspill::devices::cuda
