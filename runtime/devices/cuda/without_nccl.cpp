#include <stdexcept>

#include "devices/cuda/nccl.hpp"

namespace overspill::devices::cuda {
namespace {

constexpr const char* kNoHeader =
    "Overspill was built without NCCL; install its header, nccl.h, and build again";

}  // namespace

std::shared_ptr<Communicator> connect(Team& /*team*/, cudaStream_t /*stream*/) {
  throw std::runtime_error(kNoHeader);
}

NcclFacts examine_nccl(const std::vector<int>& /*cards*/) { return {.problem = kNoHeader}; }

}  // namespace overspill::devices::cuda
