#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <tbb/global_control.h>

int main(int argc, char** argv) {
#ifdef __SANITIZE_THREAD__
  // oneTBB's packaged library is not instrumented, so its hand-overs would look like races. Without
  // its workers, the threads that remain are ours: the three streams and the loader.
  const tbb::global_control alone(tbb::global_control::max_allowed_parallelism, 1);
#endif
  return doctest::Context(argc, argv).run();
}
