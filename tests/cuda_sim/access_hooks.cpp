// Kernels are compiled with -fsanitize=thread,alignment, but not linked with those runtimes. The
// compiler then reports each of their loads and stores to these functions, which is how the
// stand-in learns the exact bytes that an unchanged kernel uses. It also reports an address that
// does not suit its type, such as a float4's.
#include "cuda_sim/fibres.hpp"

using overspill::sim::observe;

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses these names.
#define OVERSPILL_HOOKS(bytes)                                                                  \
  void __tsan_read##bytes(void* at) { observe(__builtin_return_address(0), at, bytes, false); } \
  void __tsan_write##bytes(void* at) { observe(__builtin_return_address(0), at, bytes, true); } \
  void __tsan_unaligned_read##bytes(void* at) {                                                 \
    observe(__builtin_return_address(0), at, bytes, false);                                     \
  }                                                                                             \
  void __tsan_unaligned_write##bytes(void* at) {                                                \
    observe(__builtin_return_address(0), at, bytes, true);                                      \
  }

extern "C" {
OVERSPILL_HOOKS(1)
OVERSPILL_HOOKS(2)
OVERSPILL_HOOKS(4)
OVERSPILL_HOOKS(8)
OVERSPILL_HOOKS(16)
void __tsan_read_range(void* at, long bytes) {
  observe(__builtin_return_address(0), at, bytes, false);
}
void __tsan_write_range(void* at, long bytes) {
  observe(__builtin_return_address(0), at, bytes, true);
}
void __ubsan_handle_type_mismatch_v1(void* /*site*/, void* /*at*/) {
  overspill::sim::report_misaligned();
}
void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit(void* /*unused*/) {}
void __tsan_vptr_update(void* /*slot*/, void* /*table*/) {}
}
// NOLINTEND(bugprone-reserved-identifier)
