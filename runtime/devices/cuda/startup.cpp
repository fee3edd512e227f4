#include "devices/cuda/startup.hpp"

#include <stdexcept>

#include "devices/cuda/handles.hpp"

namespace overspill::devices::cuda {
namespace {

constexpr const char* kWhoHasIt = "; nvidia-smi lists the programs that hold its memory";

std::string dotted(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string dotted_cuda(int version) { return dotted(version / 1000, version % 1000 / 10); }
std::string dotted_cudnn(int version) { return dotted(version / 10000, version % 10000 / 100); }
std::string cuda_version(int version) { return "CUDA " + dotted_cuda(version); }

/// Any driver of the same major version will do.
void check_driver() {
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver), "asking for the driver's version");
  if (driver == 0) throw std::runtime_error("no NVIDIA driver is loaded");
  if (driver / 1000 >= CUDART_VERSION / 1000) return;
  throw std::runtime_error(
      "the NVIDIA driver supports " + cuda_version(driver) + ", but this build uses " +
      cuda_version(CUDART_VERSION) +
      ". Update the driver (to 525 for CUDA 12, or 580 for CUDA 13), "
      "or use an older CUDA: the wheel for CUDA 12, or a build with environment.yml");
}

}  // namespace

/// CUDA 13 and cuDNN 9.11 each dropped everything before Turing. Unchecked, the second shows only
/// as a failed convolution.
void check_age(const cudaDeviceProp& card, const Libraries& loaded) {
  constexpr int kOldest = 50;
  const int capability = card.major * 10 + card.minor;
  const int least = loaded.cuda >= 13000 || loaded.cudnn >= 91100 ? 75 : kOldest;
  if (capability >= least) return;
  std::string message = std::string(card.name) + " has compute capability " +
                        dotted(card.major, card.minor) + ", but " + cuda_version(loaded.cuda) +
                        " with cuDNN " + dotted_cudnn(loaded.cudnn) + " (" + loaded.cudnn_path +
                        ") needs " + dotted(least / 10, least % 10) +
                        ". Pascal and Volta cards work with CUDA 12.9 and cuDNN 9.10";
  // The first libcudnn.so.9 to load serves the whole process, and `import torch` loads its own.
  const bool is_from_pip = loaded.cudnn_path.find("-packages/") != std::string::npos;
  if (loaded.cuda >= 13000 || !is_from_pip)
    message +=
        ", so install the wheel for CUDA 12, or build in the environment that environment.yml "
        "installs";
  if (is_from_pip && loaded.cudnn >= 91100) {
    message +=
        ". PyTorch has loaded its own cuDNN, which replaces ours, so install the PyTorch that "
        "brings 9.10: pip install torch==2.10.0 torchvision==0.25.0";
  }
  throw std::runtime_error(message);
}

std::string mebibytes(std::size_t bytes) { return std::to_string(bytes >> 20U) + " MiB"; }

cudaDeviceProp open_card(int index) {
  check_driver();
  int count = 0;  // Left unwritten when the call fails.
  check_cuda(cudaGetDeviceCount(&count), "looking for a card");
  if (index >= count) {
    throw std::runtime_error("this machine's CUDA cards are numbered 0 to " +
                             std::to_string(count - 1));
  }
  cudaDeviceProp card{};
  check_cuda(cudaGetDeviceProperties(&card, index), "asking what the card is");
  check_age(card, {CUDART_VERSION, kernels::cudnn_version(), kernels::cudnn_path()});
  const cudaError_t status = cudaSetDevice(index);
  if (status == cudaErrorMemoryAllocation) {
    throw std::runtime_error(std::string("the card is too full even to start CUDA") + kWhoHasIt);
  }
  check_cuda(status, "starting on the card");
  require_room();
  return card;
}

CardAttributes attributes_of(int index, const cudaDeviceProp& card) {
  // CUDA 13 took the clocks out of cudaDeviceProp. They only serve estimates, so none is required.
  const auto gigahertz = [&](cudaDeviceAttr clock) {
    int kilohertz = 0;
    if (cudaDeviceGetAttribute(&kilohertz, clock, index) != cudaSuccess) cudaGetLastError();
    return kilohertz / 1e6;
  };
  constexpr int kTransfersPerClock = 2;
  return {card.major * 10 + card.minor, card.multiProcessorCount, gigahertz(cudaDevAttrClockRate),
          gigahertz(cudaDevAttrMemoryClockRate) * kTransfersPerClock * card.memoryBusWidth / 8};
}

CudaFacts survey() {
  CudaFacts facts{.cuda = dotted_cuda(CUDART_VERSION),
                  .cudnn = dotted_cudnn(kernels::cudnn_version())};
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0)
    facts.driver_cuda = dotted_cuda(driver);
  int count = 0;
  try {
    check_driver();
    check_cuda(cudaGetDeviceCount(&count), "looking for a card");
  } catch (const std::runtime_error& failure) {
    facts.problem = failure.what();
    return facts;
  }
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp card{};
    cudaGetDeviceProperties(&card, index);  // If it fails, so does opening the card.
    CardFacts& own = facts.cards.emplace_back(CardFacts{
        card.name, dotted(card.major, card.minor), card.totalGlobalMem, 0, card.asyncEngineCount});
    try {
      open_card(index);
      own.free_bytes = memory_info().free;
    } catch (const std::runtime_error& failure) {
      cudaGetLastError();
      own.problem = failure.what();
    }
  }
  return facts;
}

void warm_up(kernels::Launcher& launcher, cudaStream_t stream) {
  using namespace kernels;
  constexpr Slide kSlide{8, 8, 3, 1, 1};
  constexpr ConvShape kShape{1, kSlide, kSlide, 16, 16};
  constexpr Index kOperandFloats = 4096;
  const Index scratch_bytes = kShape.card_workspace_bytes();
  const std::size_t bytes = 3 * kOperandFloats * kFloatBytes + scratch_bytes;
  void* block = nullptr;
  check_cuda(cudaMalloc(&block, bytes), "allocating memory to warm up in");
  const DeviceMemory owner(block);
  check_cuda(cudaMemsetAsync(block, 0, bytes, stream), "clearing memory to warm up in");

  auto* a = static_cast<float*>(block);
  float* b = a + kOperandFloats;
  float* c = b + kOperandFloats;
  const Workspace scratch{c + kOperandFloats, scratch_bytes};
  launcher.launch(Add{a, b, c, 1});
  launcher.launch(NearestNeighbours{a, 1, reinterpret_cast<std::int32_t*>(c), 1, 1, 1, 1, scratch});
  launcher.launch(MatMul{a, false, b, true, c, 16, 16, 16, false, scratch});
  for (const ConvPass pass :
       {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
    launcher.launch(Convolve{pass, kShape, a, b, c, false, scratch});
  }
  check_cuda(cudaStreamSynchronize(stream), "warming up");
}

MemoryInfo memory_info() {
  MemoryInfo info;
  check_cuda(cudaMemGetInfo(&info.free, &info.total), "asking for the free memory");
  return info;
}

void require_room() {
  const MemoryInfo info = memory_info();
  if (info.free > kExpectedKernelBytes) return;
  throw std::runtime_error("the card is full: " + mebibytes(info.free) + " of its " +
                           mebibytes(info.total) + " is free" + kWhoHasIt);
}

}  // namespace overspill::devices::cuda
