#include "devices/cuda/stopwatch.hpp"

#include <nvtx3/nvToolsExt.h>

namespace overspill::devices::cuda {

cudaEvent_t Stopwatch::stamp(cudaStream_t stream) {
  if (used_ == events_.size()) events_.push_back(make_event(cudaEventDefault));
  cudaEvent_t event = events_[used_++].get();
  check_cuda(cudaEventRecord(event, stream), "recording a time");
  return event;
}

void Stopwatch::begin(cudaStream_t stream, const std::string& label) {
  nvtxRangePushA(label.c_str());
  stamp(stream);
}

void Stopwatch::end(cudaStream_t stream) {
  stamp(stream);
  nvtxRangePop();
}

std::vector<Span> Stopwatch::take(cudaStream_t stream) {
  std::vector<Span> spans(used_ / 2);
  // Events know only their distances from each other, so one more ties them to the host's clock.
  cudaEvent_t last = stamp(stream);
  check_cuda(cudaStreamSynchronize(stream), "reading the card's clock");
  const double now = clock_seconds();
  const auto between = [](cudaEvent_t first, cudaEvent_t second) {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, first, second), "reading a time");
    return milliseconds / 1000.0;
  };
  for (std::size_t i = 0; i < spans.size(); ++i) {
    spans[i] = {now - between(events_[2 * i].get(), last),
                now - between(events_[2 * i + 1].get(), last)};
  }
  used_ = 0;
  return spans;
}

}  // namespace overspill::devices::cuda
