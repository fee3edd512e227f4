// A stand-in for a CUDA card, under which the production CUDA sources run unchanged. It holds our
// reading of NVIDIA's documentation, and says nothing of speed. Call it from one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace overspill::sim {

enum class ThreadOrder : std::uint8_t { forward, reverse, random };

/// What cuDNN's heuristics offer, after an engine that cannot be planned, one that rounds its
/// inputs to 16 bits, a non-deterministic one and, for floats, one on tensor cores.
enum class Algorithms : std::uint8_t {
  modest,    ///< One that wants as much workspace as its input and output.
  greedy,    ///< One that wants twice that.
  declined,  ///< One that fails when it is called.
  none,
  real,  ///< Instead of all those, what the real library ranks for a card of capability 75, 86
         ///< or 90.
};

inline constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();

struct Tracer;

/// The hardware, and the faults to inject.
struct Card {
  unsigned seed = 0;  ///< Picks one of the legal orders of the streams' work, and of threads.
  ThreadOrder thread_order = ThreadOrder::random;
  int driver_version = 13000;  ///< Zero for none.
  int compute_capability = 86;
  int copy_engines = 2;
  bool has_code = true;  ///< Whether the build has code that the card can run.
  std::size_t free_bytes = std::size_t{8} << 30U;
  std::size_t bytes_per_kernel = 0;  ///< What each takes of the free memory, from its first run on.
  std::size_t largest_allocation = kNever;
  std::size_t pinnable_bytes = kNever;
  std::size_t failing_launch = kNever;  ///< Counted from 1.
  std::size_t ignored_wait = kNever;    ///< This call of cudaStreamWaitEvent does nothing.
  Algorithms algorithms = Algorithms::modest;
  Tracer* tracer = nullptr;
  int count =
      1;  ///< So many alike, which share one memory. OVERSPILL_SIM_CARDS sets the default's.
  bool has_nccl = true;
};

/// What has happened since the card was inserted.
struct Log {
  std::string fault;  ///< The first rule that was broken. Like a real fault, it fails later calls.
  std::size_t launches = 0;
  std::size_t memsets = 0;
  std::size_t collectives = 0;
  std::size_t waits = 0;
  std::size_t host_waits = 0;  ///< Calls that block the host until a stream is idle.
  std::size_t convolutions = 0;
  std::size_t host_functions = 0;
  std::size_t order_hash = 0;    ///< Of the order in which the streams took turns.
  std::size_t narrow_calls = 0;  ///< Of the libraries, on 16-bit operands.
  bool last_plan_has_tensor_cores = false;
  bool used_tf32 = false;     ///< Whether a library was allowed to.
  bool used_atomics = false;  ///< Whether a convolution's engine was not deterministic.
  std::size_t rankings = 0;   ///< Calls of cuDNN's heuristics.
  std::vector<std::int64_t> planned_workspaces;  ///< What each of cuDNN's plans wants, in bytes.
  std::size_t largest_product_workspace = 0;
  std::set<const void*> kernels;
};

const Card& card();
Log& log();

/// Swaps in another card, and the default one again at its end. No device may be open at either
/// time.
class InsertedCard {
 public:
  explicit InsertedCard(const Card& card);
  ~InsertedCard();
  InsertedCard(const InsertedCard&) = delete;
  InsertedCard& operator=(const InsertedCard&) = delete;
};

/// A rule that the code under test broke.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw Fault(rule);
}

/// Runs the body of an API call. Returns `failure` if it breaks a rule, or if one is already
/// broken.
template <class Status, class Body>
Status api_call(Status failure, const Body& body) {
  if (!log().fault.empty()) return failure;
  try {
    return body();
  } catch (const Fault& fault) {
    log().fault = fault.what();
    return failure;
  }
}

}  // namespace overspill::sim
