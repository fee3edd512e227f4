// What the `ranks` pass adds. The executor issues `all_reduce` and `all_gather` itself, so they
// have no kernel. The others prepare their operands, and take their results apart. `keep` only
// reads what a collective has read, so that its memory is not reused, and waited for, at once.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

void run_no_kernel(const Launch& /*unused*/) {}

/// Lays its inputs side by side. With `first_rank`, the other ranks give zeros, so that the sum is
/// rank 0's.
void run_pack(const Launch& k) {
  k(kernels::Fill{k.y(), k.result().elements(), 0});
  if (k.flag("first_rank") && !k.step.share.is_first) return;
  kernels::Many<kernels::SumRows> copies;
  Index end = 0;
  for (std::size_t i = 0; k.has(i); end += packed_elements(k.type(i++)))
    copies.add({k.x(i), k.y() + end, 1, 1, k.type(i).elements(), 1.0F, false});
  k(copies);
}

void run_unpack(const Launch& k) {
  kernels::Many<kernels::SumRows> copies;
  Index end = 0;
  for (std::size_t i = 0; i < k.node.outputs.size(); ++i) {
    const Type& type = k.graph.type(k.out(i));
    copies.add({k.x(0) + end, k.y(i), 1, 1, type.elements(), 1.0F, false});
    end += packed_elements(type);
  }
  k(copies);
}

float own_rows(const Launch& k) { return static_cast<float>(k.group.size() * k.size("rows")); }

/// A rank's part, as kernels/ranks.hpp describes. With `first_rank`, only rank 0's counts.
void run_norm_offer(const Launch& k) {
  const bool counts = k.flag("first_rank") ? k.step.share.is_first : !k.step.share.is_idle;
  k(kernels::Fill{k.y(), k.result().elements(), counts ? own_rows(k) : 0});
  k(kernels::RepeatRows{k.x(0), k.y(), 1, 1, k.type(0).elements(), 1.0F});
}

/// Of moments it also gives the mean and the unbiased variance, for the running statistics.
void run_norm_join(const Launch& k) {
  const Index channels = k.result().elements() / 2;
  const bool are_moments = k.out(1) != kAbsent;
  const bool gets_gradient = are_moments || !k.step.share.is_idle;
  k(kernels::JoinRanks{k.x(0), k.y(), k.type(0).elements() / kernels::part_floats(channels),
                       channels, gets_gradient ? own_rows(k) : 0, are_moments, k.y(1)});
}

}  // namespace

Index packed_elements(const Type& type) {
  constexpr Index kAlignedFloats = 4;  // For a CUDA thread's 16-byte accesses.
  return kernels::ceil_div(type.elements(), kAlignedFloats) * kAlignedFloats;
}

bool is_collective(const ir::Node& node) {
  return node.op == "all_reduce" || node.op == "all_gather";
}

Operators exchange_ops() {
  return {{"all_reduce", run_no_kernel}, {"all_gather", run_no_kernel},
          {"keep", run_no_kernel},       {"pack", run_pack},
          {"unpack", run_unpack},        {"norm_offer", run_norm_offer},
          {"norm_join", run_norm_join}};
}

}  // namespace overspill::ops
