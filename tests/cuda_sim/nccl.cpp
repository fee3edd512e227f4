// The calls of NCCL that the back end makes. A collective is work on its stream, so the race check
// covers its operands. Ranks in several processes meet in a block of shared memory.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <thread>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/streams.hpp"
#include "devices/cuda/nccl_library.hpp"

using namespace overspill::sim;

namespace {

constexpr int kMostRanks = 4;
constexpr std::size_t kPieceBytes = std::size_t{1} << 20U;
/// Of the card's memory, from a communicator's first collective on.
constexpr std::size_t kBufferBytes = std::size_t{24} << 20U;

struct Meeting {
  std::atomic<std::uint64_t> arrivals;
  std::array<std::size_t, kMostRanks> calls;  ///< Each rank's bytes, and whether it sums.
  std::array<std::array<std::byte, kPieceBytes>, kMostRanks> pieces;
};

struct Call {
  bool sums;
  const std::byte* own;
  std::byte* result;
  std::size_t bytes;
  ncclComm* communicator;
  cudaStream_t stream;
};

std::optional<std::vector<Call>> group;

}  // namespace

struct ncclComm {
  int rank = 0;
  int size = 1;
  Meeting* meeting = nullptr;  ///< Null if one process has all ranks.
  std::uint64_t barriers = 0;
  std::atomic<bool> is_aborted = false;
  void* buffers = nullptr;
  std::thread::id owner = std::this_thread::get_id();

  /// False once it is aborted, which lets the stream go on.
  bool meet() {
    ++meeting->arrivals;
    for (++barriers; meeting->arrivals < barriers * size && !is_aborted;) usleep(20);
    return !is_aborted;
  }
};

namespace {

void add_piece(const Call& call, int rank, const std::byte* piece, std::size_t at,
               std::size_t bytes) {
  if (!call.sums || rank == 0) {
    std::memcpy(call.result + (call.sums ? 0 : rank * call.bytes) + at, piece, bytes);
    return;
  }
  auto* sums = reinterpret_cast<float*>(call.result + at);
  for (std::size_t i = 0; i < bytes / sizeof(float); ++i)
    sums[i] += reinterpret_cast<const float*>(piece)[i];
}

void run_among_processes(const Call& call) {
  ncclComm& own = *call.communicator;
  for (std::size_t at = 0; at < call.bytes; at += kPieceBytes) {
    const std::size_t bytes = std::min(kPieceBytes, call.bytes - at);
    own.meeting->calls.at(own.rank) = 2 * call.bytes + (call.sums ? 1 : 0);
    std::memcpy(own.meeting->pieces.at(own.rank).data(), call.own + at, bytes);
    if (!own.meet()) return;
    for (int rank = 0; rank < own.size; ++rank) {
      require(own.meeting->calls.at(rank) == own.meeting->calls.at(own.rank),
              "ranks issue different collectives, which hangs or corrupts");
      add_piece(call, rank, own.meeting->pieces.at(rank).data(), at, bytes);
    }
    if (!own.meet()) return;
  }
}

/// `peers` has every rank's call, if all are in this process.
void queue(const Call& call, const std::vector<Call>& peers) {
  ncclComm& own = *call.communicator;
  const std::size_t result_bytes = call.bytes * (call.sums ? 1 : own.size);
  require(space_of(call.own, call.bytes) == Space::device &&
              space_of(call.result, result_bytes) == Space::device,
          "a collective reaches outside device memory");
  require(call.own + call.bytes <= call.result || call.result + result_bytes <= call.own,
          "a collective's operands overlap");
  require(own.meeting != nullptr || std::ssize(peers) == own.size,
          "one thread drives several ranks outside a group, which hangs");
  if (own.buffers == nullptr) own.buffers = allocate(Space::device, kBufferBytes);
  ++log().collectives;
  enqueue(call.stream, "collective", [=] {
    require(touch(call.own, call.bytes, Use::read) && touch(call.result, result_bytes, Use::write),
            "a collective's memory is freed");
    if (call.communicator->meeting != nullptr) return run_among_processes(call);
    for (const Call& peer : peers)
      add_piece(call, peer.communicator->rank, peer.own, 0, call.bytes);
  });
}

ncclResult_t issue(const Call& call) {
  return api_call(ncclInvalidUsage, [&] {
    require(!call.communicator->is_aborted, "an aborted communicator is used");
    group ? group->push_back(call) : queue(call, {call});
    return ncclSuccess;
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  const char* other = std::getenv("OVERSPILL_SIM_NCCL");
  *version = other != nullptr ? std::atoi(other) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return log().fault.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int count = 0;
  std::snprintf(id->internal, sizeof id->internal, "/overspill-sim-%d-%d", getpid(), ++count);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return api_call(ncclInvalidUsage, [&] {
    require(rank >= 0 && rank < nranks && nranks <= kMostRanks, "there is no such rank");
    const int file = shm_open(commId.internal, O_CREAT | O_RDWR, 0600);
    require(file >= 0 && ftruncate(file, sizeof(Meeting)) == 0, "the id is not NCCL's");
    void* block = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    *comm = new ncclComm{rank, nranks, static_cast<Meeting*>(block)};
    (*comm)->meet();
    shm_unlink(commId.internal);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist) {
  return api_call(ncclInvalidUsage, [&] {
    require(std::ssize(std::set(devlist, devlist + ndev)) == ndev, "two ranks share a card");
    for (int rank = 0; rank < ndev; ++rank) comm[rank] = new ncclComm{rank, ndev};
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* asyncError) {
  *asyncError = ncclSuccess;
  return ncclSuccess;
}

/// From another thread it only frees the stream, since the stand-in's state has one thread.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  if (comm->owner != std::this_thread::get_id()) return ncclSuccess;
  if (comm->buffers != nullptr) release(Space::device, comm->buffers);
  if (comm->meeting != nullptr) munmap(comm->meeting, sizeof(Meeting));
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (datatype != ncclFloat || op != ncclSum) return ncclInvalidArgument;
  return issue({true, static_cast<const std::byte*>(sendbuff), static_cast<std::byte*>(recvbuff),
                count * sizeof(float), comm, stream});
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclChar) return ncclInvalidArgument;
  return issue({false, static_cast<const std::byte*>(sendbuff), static_cast<std::byte*>(recvbuff),
                sendcount, comm, stream});
}

ncclResult_t ncclGroupStart() {
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::vector<Call> calls = group.value_or(std::vector<Call>());
  group.reset();
  return api_call(ncclInvalidUsage, [&] {
    for (const Call& call : calls) queue(call, calls);
    return ncclSuccess;
  });
}

/// Takes the place of the module's own, which would open the real library.
const overspill::devices::cuda::NcclLibrary& overspill::devices::cuda::load_nccl() {
  static const NcclLibrary library{ncclGetVersion,   ncclGetErrorString, ncclGetUniqueId,
                                   ncclCommInitRank, ncclCommInitAll,    ncclCommGetAsyncError,
                                   ncclCommAbort,    ncclAllReduce,      ncclAllGather,
                                   ncclGroupStart,   ncclGroupEnd};
  if (!card().has_nccl) throw std::runtime_error("NCCL cannot be loaded; install it");
  return library;
}
