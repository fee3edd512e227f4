// Which of each kernel's operands may have 16 bits. The rig runs every case in those formats too.
#pragma once

#include <tuple>

#include "kernels/call.hpp"

namespace overspill::test {

template <class Kernel, class... Kinds>
inline constexpr bool kIsOneOf = (std::is_same_v<Kernel, Kinds> || ...);

/// Whether all those operands must have one format.
template <class Kernel>
inline constexpr bool kIsUniform =
    kernels::RowKernel<Kernel> || kIsOneOf<Kernel, kernels::MatMul, kernels::Convolve,
                                           kernels::Attention, kernels::AttentionGradient>;

/// Calls `visit` with each such operand. Those of most kernels have the usual names.
template <class Kernel, class Visit>
void visit_reals(Kernel& k, const Visit& visit) {
  using namespace kernels;
  const auto offer = [&]<class Member>(Member& member) {
    if constexpr (kIsOneOf<Member, Reals, MutableReals>) {
      if (member) visit(member);
    } else if constexpr (std::is_class_v<Member>) {
      visit_reals(member, visit);
    }
  };
#define OVERSPILL_OFFER(name) \
  if constexpr (requires { k.name; }) offer(k.name)
  OVERSPILL_OFFER(x);
  OVERSPILL_OFFER(y);
  OVERSPILL_OFFER(dx);
  OVERSPILL_OFFER(dy);
  OVERSPILL_OFFER(a);
  OVERSPILL_OFFER(b);
  OVERSPILL_OFFER(sum);
  OVERSPILL_OFFER(from);
  OVERSPILL_OFFER(to);
  OVERSPILL_OFFER(residual);
  OVERSPILL_OFFER(gated);
  OVERSPILL_OFFER(more_dy);
  OVERSPILL_OFFER(pooled);
  OVERSPILL_OFFER(table);
  OVERSPILL_OFFER(d_table);
  OVERSPILL_OFFER(features);
  OVERSPILL_OFFER(d_features);
  OVERSPILL_OFFER(first);
  OVERSPILL_OFFER(second);
  OVERSPILL_OFFER(forward);
  OVERSPILL_OFFER(queries);
  OVERSPILL_OFFER(keys);
  OVERSPILL_OFFER(values);
  OVERSPILL_OFFER(d_queries);
  OVERSPILL_OFFER(d_keys);
  OVERSPILL_OFFER(d_values);
#undef OVERSPILL_OFFER
  if constexpr (std::is_same_v<Kernel, Chain>) {
    for (Chain::Input& input : k.inputs) offer(input.x);
    for (Chain::Step& step : k.steps) offer(step.y);
  } else if constexpr (std::is_same_v<Kernel, MatMul>) {
    if (!k.accumulate) offer(k.c);
  } else if constexpr (std::is_same_v<Kernel, Convolve>) {
    if (k.pass != ConvPass::weight_gradient) offer(k.result);
  }
}

}  // namespace overspill::test
