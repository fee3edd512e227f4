// oneDNN threads with OpenMP, whose workers spin after each call and would fight oneTBB and the
// copy threads for cores. So oneTBB divides the work, and every oneDNN call is single-threaded.
#pragma once

#include <omp.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "kernels/lanes.hpp"

namespace overspill::kernels::cpu {

/// While it lives, OpenMP gives the calling thread no helpers.
class SerialOpenMp {
 public:
  SerialOpenMp() : before_(omp_get_max_threads()) { omp_set_num_threads(1); }
  ~SerialOpenMp() { omp_set_num_threads(before_); }
  SerialOpenMp(const SerialOpenMp&) = delete;
  SerialOpenMp& operator=(const SerialOpenMp&) = delete;

 private:
  int before_;
};

inline Index thread_count() { return tbb::this_task_arena::max_concurrency(); }

/// Some pieces a thread, of which none gets under `least` of `size` for that. A thread that shares
/// its core with a copy then hands work to the others, and does not hold them up.
inline Index piece_count(Index threads, Index size, Index least) {
  constexpr Index kMostEach = 4;
  return threads * (threads > 1 ? greater(lesser(size / (threads * least), kMostEach), 1) : 1);
}

/// Runs `piece(0)` to `piece(count - 1)` in parallel. Each may call oneDNN.
template <class Piece>
void for_each_piece(Index count, const Piece& piece) {
  tbb::parallel_for(Index{0}, count, [&](Index i) {
    const SerialOpenMp serial;
    piece(i);
  });
}

}  // namespace overspill::kernels::cpu
