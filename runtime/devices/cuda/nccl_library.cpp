#include "devices/cuda/nccl_library.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace overspill::devices::cuda {
namespace {

/// If PyTorch has loaded one, this is the same.
NcclLibrary open_nccl() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(library != nullptr ? dlsym(library, name) : nullptr);
    if (function != nullptr) return;
    throw std::runtime_error(std::string("NCCL cannot be loaded (") + dlerror() +
                             "); install it, as with pip install " + "nvidia-nccl-cu" +
                             std::to_string(CUDART_VERSION / 1000) +
                             ", and put its folder on LD_LIBRARY_PATH");
  };
  NcclLibrary nccl{};
  find("ncclGetVersion", nccl.get_version);
  find("ncclGetErrorString", nccl.error_string);
  find("ncclGetUniqueId", nccl.get_unique_id);
  find("ncclCommInitRank", nccl.init_rank);
  find("ncclCommInitAll", nccl.init_all);
  find("ncclCommGetAsyncError", nccl.async_error);
  find("ncclCommAbort", nccl.abort);
  find("ncclAllReduce", nccl.all_reduce);
  find("ncclAllGather", nccl.all_gather);
  find("ncclGroupStart", nccl.group_start);
  find("ncclGroupEnd", nccl.group_end);
  return nccl;
}

}  // namespace

const NcclLibrary& load_nccl() {
  static const NcclLibrary library = open_nccl();
  return library;
}

}  // namespace overspill::devices::cuda
