// The stand-in is only worth having if it fails what a card might.
#include <cublas_v2.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "cuda_sim/card.hpp"
#include "cuda_sim/probe_kernels.hpp"
#include "cuda_sim/traffic.hpp"
#include "devices/cuda/handles.hpp"
#include "support/checks.hpp"

using namespace overspill;
using namespace overspill::devices::cuda;
using namespace overspill::sim;
using overspill::test::check_mentions;

namespace {

constexpr int kCount = 16384;
constexpr std::size_t kBytes = kCount * sizeof(int);

/// Two streams, and a buffer on each side. The host's holds 0, 1, 2 and so on.
struct Bench {
  explicit Bench(const Card& card = {}) : inserted(card) {
    REQUIRE(cudaMalloc(reinterpret_cast<void**>(&device), kBytes) == cudaSuccess);
    device_owner.reset(device);
    std::iota(host, host + kCount, 0);
  }

  void upload(cudaStream_t stream, int first = 0, int count = kCount) const {
    cudaMemcpyAsync(device + first, host + first, count * sizeof(int), cudaMemcpyHostToDevice,
                    stream);
  }
  void download(cudaStream_t stream, int first = 0, int count = kCount) const {
    cudaMemcpyAsync(host + first, device + first, count * sizeof(int), cudaMemcpyDeviceToHost,
                    stream);
  }
  /// The broken rule, once all work has run.
  [[nodiscard]] std::string finish() const {
    cudaStreamSynchronize(a.get());
    cudaStreamSynchronize(b.get());
    return log().fault;
  }
  [[nodiscard]] std::string run(Probe probe, dim3 grid, dim3 block) const {
    upload(a.get());
    launch_probe(probe, device, grid, block, a.get());
    download(a.get());
    return finish();
  }

  InsertedCard inserted;
  PinnedMemory host_owner = try_to_pin(kBytes);
  DeviceMemory device_owner;
  OwnedStream a = make_stream();
  OwnedStream b = make_stream();
  OwnedEvent event = make_event();
  int* host = static_cast<int*>(host_owner.get());
  int* device = nullptr;
};

}  // namespace

TEST_CASE("a tracer counts the sectors of each warp's request, and scales its samples up") {
  constexpr double kUsed = 8 * 32 * 4 * 2 * sizeof(int);
  for (const auto& [probe, sector_bytes, moved_bytes] :
       {std::tuple{Probe::adjacent_threads, kUsed, kUsed},
        std::tuple{Probe::thread_a_vector, kUsed, kUsed},
        std::tuple{Probe::thread_a_row, 8 * kUsed, 2 * kUsed}}) {
    Tracer tracer{.sampled_blocks = 2};
    CHECK(Bench({.tracer = &tracer}).run(probe, 8, 32).empty());
    REQUIRE(tracer.launches.size() == 1);
    const Traffic& traffic = tracer.launches[0];
    CHECK(traffic.blocks == 8);
    CHECK(traffic.used_bytes == kUsed);
    CHECK(traffic.sector_bytes == sector_bytes);
    CHECK(traffic.moved_bytes == moved_bytes);
  }
}

TEST_CASE("barriers and shuffles work, and their misuse fails, in every order of threads") {
  for (const ThreadOrder order :
       {ThreadOrder::forward, ThreadOrder::reverse, ThreadOrder::random}) {
    const Card card{.thread_order = order};
    {
      const Bench bench(card);
      CHECK(bench.run(Probe::sum, 1, 1024).empty());
      CHECK(bench.host[0] == 1023 * 512);
    }
    check_mentions(Bench(card).run(Probe::sum_without_barrier, 1, 96), {"barrier is missing"});
    check_mentions(Bench(card).run(Probe::sum_with_early_return, 1, 64), {"shuffle's mask"});
    check_mentions(Bench(card).run(Probe::divergent_barrier, 1, 64), {"same barrier"});
  }
}

TEST_CASE("threads and blocks run in the order asked for") {
  const auto last_writer = [](ThreadOrder order, unsigned seed) {
    const Bench bench({.seed = seed, .thread_order = order});
    CHECK(bench.run(Probe::last_writer, 7, 100).empty());
    return bench.host[0];
  };
  CHECK(last_writer(ThreadOrder::forward, 0) == 699);
  CHECK(last_writer(ThreadOrder::reverse, 0) == 0);
  CHECK(last_writer(ThreadOrder::random, 1) == last_writer(ThreadOrder::random, 1));
  CHECK(last_writer(ThreadOrder::random, 1) != last_writer(ThreadOrder::random, 2));
}

TEST_CASE("launches and accesses are held to the card's limits") {
  check_mentions(Bench().run(Probe::last_writer, 0, 32), {"grid is empty"});
  check_mentions(Bench().run(Probe::last_writer, dim3(1, 65536), 32), {"grid", "limits"});
  check_mentions(Bench().run(Probe::last_writer, 1, 1025), {"block", "limits"});
  check_mentions(Bench().run(Probe::last_writer, 1, dim3(1, 1, 65)), {"block", "limits"});
  CHECK(Bench().run(Probe::four_lanes, 1, 1).empty());
  for (const Probe probe : {Probe::misaligned, Probe::misaligned_load, Probe::misaligned_store})
    check_mentions(Bench().run(probe, 1, 1), {"misaligned"});
  const Bench bench;
  std::vector<int> pageable(1);
  launch_probe(Probe::last_writer, pageable.data(), 1, 1, bench.a.get());
  check_mentions(bench.finish(), {"not the device's"});
}

TEST_CASE_FIXTURE(Bench,
                  "work is deferred, and device memory starts as NaN and is closed to the host") {
  download(a.get());
  CHECK(host[5] == 5);
  CHECK(finish().empty());
  CHECK(std::isnan(reinterpret_cast<float*>(host)[5]));

  // The kernel reports a protected page as a failed write, where a plain read would crash.
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  CHECK(write(ends[1], host, 4) == 4);
  CHECK(write(ends[1], device, 4) == -1);
  for (const int end : ends) close(end);
}

TEST_CASE("a race is found whichever stream happens to go first, and only on shared bytes") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    const auto race = [&](int first, bool ordered) {
      const Bench bench({.seed = seed});
      bench.upload(bench.a.get(), 0, 3);
      cudaEventRecord(bench.event.get(), bench.a.get());
      if (ordered) cudaStreamWaitEvent(bench.b.get(), bench.event.get(), 0);
      launch_probe(Probe::last_writer, bench.device + first, 1, 1, bench.b.get());
      return bench.finish();
    };
    check_mentions(race(2, false), {"a race", "byte 8 of device memory"});
    CHECK(race(3, false).empty());
    CHECK(race(2, true).empty());
  }
}

TEST_CASE_FIXTURE(Bench, "calls that a card would take in silence are refused") {
  cublasHandle_t raw = nullptr;
  cublasCreate(&raw);
  const kernels::Owned<cublasHandle_t, cublasDestroy> blas(raw);
  std::string expected;
  SUBCASE("stream 0") {
    upload(nullptr);
    expected = "stream 0";
  }
  SUBCASE("pageable memory") {
    const int pageable = 0;
    cudaMemcpyAsync(device, &pageable, sizeof pageable, cudaMemcpyHostToDevice, a.get());
    expected = "pageable";
  }
  SUBCASE("a copy in the wrong direction") {
    cudaMemcpyAsync(host, device, 4, cudaMemcpyHostToDevice, a.get());
    expected = "direction";
  }
  SUBCASE("an event that was never recorded") {
    cudaStreamWaitEvent(a.get(), event.get(), 0);
    expected = "never recorded";
  }
  SUBCASE("a misaligned workspace") {
    cublasSetWorkspace(raw, device + 4, kBytes / 2);
    expected = "256 bytes";
  }
  SUBCASE("a short workspace") {
    cublasSetWorkspace(raw, device, 1024);
    expected = "too short";
  }
  SUBCASE("a workspace that setting the stream discards") {
    cublasSetWorkspace(raw, device, kBytes / 2);
    cublasSetStream(raw, a.get());
    const float one = 1;
    auto* x = reinterpret_cast<float*>(device);
    cublasGemmEx(raw, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, x, CUDA_R_32F, 1, x, CUDA_R_32F, 1,
                 &one, x, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    expected = "no workspace";
  }
  check_mentions(finish(), {expected});
}

TEST_CASE_FIXTURE(Bench, "products are column-major, with leading dimensions, alpha and beta") {
  auto* floats = reinterpret_cast<float*>(host);
  const test::Floats stored{1, 2, 0, 3, 4, 0, 0, 0, 5, 6, 0, 0, 10, 20};  // A, then B, then C.
  std::copy(stored.begin(), stored.end(), floats);
  cublasHandle_t blas = nullptr;
  cublasCreate(&blas);
  cublasSetStream(blas, a.get());
  cublasSetWorkspace(blas, device + kCount / 2, kBytes / 2);
  auto* x = reinterpret_cast<float*>(device);
  const float alpha = 2;
  const float beta = -1;
  upload(a.get());
  cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 2, &alpha, x, CUDA_R_32F, 3, x + 8, CUDA_R_32F,
               2, &beta, x + 12, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  download(a.get());
  CHECK(finish().empty());
  CHECK(floats[12] == 2 * (1 * 5 + 3 * 6) - 10);
  CHECK(floats[13] == 2 * (2 * 5 + 4 * 6) - 20);
  cublasDestroy(blas);
}
