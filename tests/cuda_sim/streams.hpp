// Streams defer their work until the host waits, then run it in a seeded order that their events
// allow. So what is read too early on the host is stale, as it may be beside a real card.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace overspill::sim {

cudaStream_t create_stream();
void destroy_stream(cudaStream_t stream);

/// Throws a Fault unless `stream` was made by `create_stream`.
void check_stream(cudaStream_t stream);

/// `work` must report the memory that it uses with `touch`.
void enqueue(cudaStream_t stream, const char* name, std::function<void()> work);

cudaEvent_t create_event(bool timed);
void destroy_event(cudaEvent_t event);
void record(cudaEvent_t event, cudaStream_t stream);
void wait(cudaStream_t stream, cudaEvent_t event);

/// On the host's clock, since that is where the work runs. Both must be timed, and finished.
float elapsed_milliseconds(cudaEvent_t first, cudaEvent_t second);

void synchronize(cudaStream_t stream);
void synchronize(cudaEvent_t event);
void synchronize_all();

/// Drops all queued work, and reseeds.
void reset_streams();

}  // namespace overspill::sim
