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

kernels::Attention forward_of(const Launch& k, float* y, float* statistics) {
  const auto layout = [&](std::size_t place, const char* rows, const char* width) {
    return kernels::HeadLayout{k.size("heads"), k.size(rows), k.size(width),
                               k.sizes("interleaved", 0)[place] != 0};
  };
  kernels::Attention call{k.x(0),
                          k.x(1),
                          k.x(2),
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

void run_attention(const Launch& k) { k(forward_of(k, k.y(0), k.y(1))); }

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
  k(kernels::AttentionGradient{forward_of(k, k.x(y), k.x(y + 1)), k.x(y + 2), k.y(0), k.y(1),
                               k.y(2), k.scratch()});
}

Index attention_gradient_workspace(const NodeView& n, Index samples) {
  return samples * n.size("heads") * n.size("queries") * kFloatBytes;
}

/// With so many products along the keys' width, and along the values'.
template <Index kByKeys, Index kByValues>
Cost attention_cost(const NodeView& n) {
  return {2.0 * static_cast<double>(n.size("heads") * n.size("queries") * n.size("keys")) *
          static_cast<double>(kByKeys * n.size("width") + kByValues * n.size("value_width"))};
}

}  // namespace

Operators attention_ops() {
  return {{"attention", attention_gradient, run_attention, attention_cost<1, 1>},
          {"attention_gradient", run_attention_gradient, attention_gradient_workspace,
           attention_cost<3, 2>}};
}

}  // namespace overspill::ops
