// Collectives between cards. nccl.cpp has them, or without_nccl.cpp if the build finds no nccl.h.
#pragma once

#include <cuda_runtime_api.h>

#include "devices/device.hpp"

namespace overspill::devices::cuda {

/// One rank's end of an NCCL communicator. From an `issue` to the next `rest`, a thread watches it,
/// and aborts it if NCCL or the team reports a failure. That lets its streams run out.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void issue(const Exchange& exchange, cudaStream_t stream) = 0;
  /// All that was issued has ended.
  virtual void rest() = 0;
  /// Throws why it was aborted, if it was.
  virtual void rethrow_failure() = 0;
};

/// For the current card. It runs each kind of collective on `stream`, so that NCCL has its buffers
/// and kernels on the card before any budget is set. `team` must outlive the result.
std::shared_ptr<Communicator> connect(Team& team, cudaStream_t stream);

NcclFacts examine_nccl(const std::vector<int>& cards);

}  // namespace overspill::devices::cuda
