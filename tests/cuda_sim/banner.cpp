#include <cstdio>

namespace {

[[gnu::constructor]] void announce() {
  std::fputs(
      "overspill-cuda-sim: CUDA is a stand-in here, run on the CPU. No result or time below is a "
      "GPU's.\n",
      stderr);
}

}  // namespace
