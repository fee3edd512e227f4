#pragma once

#include <string>
#include <vector>

#include "devices/cuda/handles.hpp"
#include "devices/device.hpp"

namespace overspill::devices::cuda {

/// A device's spans, as pairs of timing events. Each is also an NVTX range, for Nsight Systems.
class Stopwatch {
 public:
  void begin(cudaStream_t stream, const std::string& label);
  void end(cudaStream_t stream);
  /// Every stream must be idle.
  std::vector<Span> take(cudaStream_t stream);

 private:
  cudaEvent_t stamp(cudaStream_t stream);

  std::vector<OwnedEvent> events_;
  std::size_t used_ = 0;
};

}  // namespace overspill::devices::cuda
