#include "devices/cuda_module.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

namespace overspill::devices {

const CudaModule& load_cuda_module() {
  // The driver is checked first because loading cuBLAS and cuDNN takes time and memory.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    throw std::runtime_error("no NVIDIA driver is installed (libcuda.so.1 was not found)");
  }
  const std::filesystem::path name = "liboverspill_cuda.so";
  std::error_code unreadable;
  // Beside the library that holds this code, or else in ../lib from the program.
  Dl_info holder{};
  dladdr(reinterpret_cast<void*>(&load_cuda_module), &holder);
  auto beside =
      std::filesystem::path(holder.dli_fname != nullptr ? holder.dli_fname : "").parent_path() /
      name;
  if (!beside.is_absolute() || !std::filesystem::exists(beside, unreadable)) {
    beside =
        std::filesystem::read_symlink("/proc/self/exe", unreadable).parent_path().parent_path() /
        "lib" / name;
  }
  const bool is_beside = std::filesystem::exists(beside, unreadable);
  void* module = dlopen((is_beside ? beside : name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, kCudaEntry) : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(
        (is_beside ? "the CUDA back end cannot be loaded: "
                   : "Overspill was built without its CUDA back end, or it has moved: ") +
        std::string(dlerror()));
  }
  return *reinterpret_cast<const CudaModule* (*)()>(entry)();
}

}  // namespace overspill::devices
