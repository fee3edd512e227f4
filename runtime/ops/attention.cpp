// What the `attention` pass makes of two products around a softmax.
//
// The inputs are the queries, the keys, the values and up to three masks. `interleaved` has a 1 for
// each of the first three, and for the output, that is [rows, heads, width]. `masks` has four
// numbers for each: whether it keeps, and its strides by head, query and key.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

constexpr std::size_t kFirstMask = 3;

std::size_t mask_count(const NodeView& n) { return n.sizes("masks", 0).size() / 4; }

kernels::Attention forward_of(const Launch& k, kernels::MutableReals y, float* statistics) {
  const auto layout = [&](std::size_t place, const char* rows, const char* width) {
    return kernels::HeadLayout{k.size("heads"), k.size(rows), k.size(width),
                               k.sizes("interleaved", 0)[place] != 0};
  };
  kernels::Attention call{k.from(0),
                          k.from(1),
                          k.from(2),
                          y,
                          statistics,
                          k.samples,
                          layout(0, "queries", "width"),
                          layout(1, "keys", "width"),
                          layout(2, "keys", "value_width"),
                          layout(3, "queries", "value_width"),
                          k.real("scale"),
                          dropout_mask(k, k.size("key", 0), k.real("probability"))};
  for (std::size_t i = 0; i < mask_count(k); ++i) {
    const Index* own = &k.sizes("masks", 0)[4 * i];
    const Type& type = k.type(kFirstMask + i);
    call.masks[i] = {
        k.x(kFirstMask + i), type.is_per_sample() ? type.elements() : 0, own[1], own[2], own[3],
        own[0] != 0};
  }
  return call;
}

void run_attention(const Launch& k) {
  kernels::Attention call = forward_of(k, k.to(0), k.y(1));
  call.widened = k.scratch();
  k(call);
}

/// For kernels::Attention::widened, without the gradients.
Index attention_workspace(const NodeView& n, Index samples) {
  if (!n.type(0).is_narrow() || n.graph.hardware != ir::Hardware::cpu) return 0;
  return samples * n.size("heads") * (n.size("queries") + n.size("keys")) *
         (n.size("width") + n.size("value_width")) * kFloatBytes;
}

/// Its node has three more inputs: the two outputs, and the gradient by the first.
void attention_gradient(const NodeView& n, Backward& back) {
  Values inputs = n.node.inputs;
  inputs.insert(inputs.end(), {n.out(0), n.out(1), back.gradient(n.out())});
  const auto floats = [&](std::size_t i) {
    return Type{n.type(i).shape, Element::f32, Scope::sample, n.type(i).layout};
  };
  const Values gradients = back.add_all("attention_gradient", inputs, n.node.attributes,
                                        {floats(0), floats(1), floats(2)});
  for (std::size_t i = 0; i < gradients.size(); ++i) back.add_gradient(n.in(i), gradients[i]);
}

void run_attention_gradient(const Launch& k) {
  const std::size_t y = kFirstMask + mask_count(k);
  kernels::Attention forward = forward_of(k, k.reals(k.in(y)), k.x(y + 1));
  forward.widened = k.scratch() + k.samples * k.size("heads") * k.size("queries");
  k(kernels::AttentionGradient{forward, k.from(y + 2), k.to(0), k.to(1), k.to(2), k.scratch()});
}

Index attention_gradient_workspace(const NodeView& n, Index samples) {
  return samples * n.size("heads") * n.size("queries") * kFloatBytes +
         2 * attention_workspace(n, samples);
}

/// With so many products along the keys' width, and along the values'.
template <Index kByKeys, Index kByValues>
Cost attention_cost(const NodeView& n) {
  return {2.0 * static_cast<double>(n.size("heads") * n.size("queries") * n.size("keys")) *
          static_cast<double>(kByKeys * n.size("width") + kByValues * n.size("value_width"))};
}

/// The masks and the statistics stay floats.
Casting attention_casting(const NodeView& n) {
  const std::size_t y = kFirstMask + mask_count(n);
  Values floats{n.has(y) ? n.in(y + 1) : n.out(1)};
  for (std::size_t i = kFirstMask; i < y; ++i) floats.push_back(n.in(i));
  return {Casting::Results::narrow, floats, true};
}

}  // namespace

Operators attention_ops() {
  return {{"attention", attention_gradient, run_attention, attention_workspace,
           attention_cost<1, 1>, attention_casting},
          {"attention_gradient", run_attention_gradient, attention_gradient_workspace,
           attention_cost<3, 2>, attention_casting}};
}

}  // namespace overspill::ops
