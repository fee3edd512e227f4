// Standardises each image of [any, `rows`, `channels`] on its own, by BatchNorm's kernels. That
// takes launches for each image, and so suits large ones. A `group` of over 1 channels shares its
// statistics, and then there is no weight or bias.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::kCoefficientRows;
using kernels::kMomentRows;

struct Images {
  explicit Images(const NodeView& n, Index samples = 1)
      : rows(n.size("rows")),
        channels(n.size("channels")),
        group(n.size("group")),
        count(samples * n.units(0, kSampleFloats, n.product({rows, channels}))) {}

  [[nodiscard]] Index start(Index image) const { return image * rows * channels; }
  [[nodiscard]] Index pair_floats() const { return count * kMomentRows * channels; }

  Index rows, channels, group, count;
};

Types infer_instance_norm(const NodeView& n) {
  const Images s(n);
  n.require(s.channels % s.group == 0 && n.real("epsilon") >= 0, "has a bad group or epsilon");
  for (const std::size_t input : {1, 2}) {
    if (n.has(input)) n.expect(input, kWeights, {s.channels});
    n.require(!n.has(input) || s.group == 1, "cannot have both groups and weights");
  }
  return {{{s.count * s.rows, s.channels}}, {{s.count, kCoefficientRows, s.channels}}};
}

/// Two arrays of a pair for each channel, each aligned, and then a tree's scratch.
Index images_workspace(const NodeView& n, Index samples) {
  const Images s(n, samples);
  return 2 * (s.pair_floats() * kFloatBytes + 256) + norm_workspace(n, s.rows, kernels::kLeafRows);
}

void run_instance_norm(const Launch& k) {
  const Images s(k, k.samples);
  kernels::Workspace rest = k.workspace;
  float* moments = rest.take(s.pair_floats()).floats();
  const kernels::Tree tree{s.rows, s.channels, static_cast<float*>(rest.data)};
  for (Index i = 0; i < s.count; ++i)
    k(kernels::Moments<kernels::DenseRows>{
        {k.from(0) + s.start(i)}, moments + i * kMomentRows * s.channels, tree, 0});
  k(kernels::GroupCoefficients{moments, k.x(1), k.x(2), k.y(1), s.count, s.channels, s.group,
                               s.rows, k.real("epsilon")});
  for (Index i = 0; i < s.count; ++i) {
    k(kernels::Normalize{k.from(0) + s.start(i), k.y(1) + i * kCoefficientRows * s.channels,
                         k.to() + s.start(i), s.rows, s.channels, k.slope()});
  }
}

void instance_norm_gradient(const NodeView& n, Backward& back) {
  const Images s(n);
  const Shape sizes{s.count, kMomentRows, s.channels};
  const Values made =
      back.add_all("instance_norm_gradient", {n.in(0), back.gradient(n.out()), n.out(1)},
                   n.node.attributes, {n.type(0), {sizes}});
  back.add_gradient(n.in(0), made[0]);
  for (const Index which : {0, 1}) {
    if (!back.wants_gradient(n.in(1 + which))) continue;
    const ValueId sums = add_gather(back, made[1], View::of(sizes).sliced(1, which, 1));
    back.add_gradient(n.in(1 + which),
                      add_unbroadcast(back, sums, {s.count, s.channels}, {0, 1}, Scope::batch));
  }
}

/// From x, dy and the coefficients: the gradient of x, and each image's sums.
void run_instance_norm_gradient(const Launch& k) {
  const Images s(k, k.samples);
  kernels::Workspace rest = k.workspace;
  float* by_group = rest.take(s.pair_floats()).floats();
  float* means = rest.take(s.pair_floats()).floats();
  const kernels::Tree tree{s.rows, s.channels, static_cast<float*>(rest.data)};
  const auto coefficients = [&](Index i) { return k.x(2) + i * kCoefficientRows * s.channels; };
  for (Index i = 0; i < s.count; ++i) {
    k(kernels::NormGradientSums{k.from(0) + s.start(i), k.from(1) + s.start(i), coefficients(i),
                                k.y(1) + i * kMomentRows * s.channels, tree, false, k.slope()});
  }
  if (s.group > 1) {
    k(kernels::SumRows{k.y(1), by_group, s.pair_floats(), s.group, 1, 1.0F, false});
    k(kernels::RepeatRows{by_group, means, s.pair_floats(), s.group, 1,
                          1.0F / static_cast<float>(s.group)});
  }
  for (Index i = 0; i < s.count; ++i) {
    const float* sums = (s.group > 1 ? means : k.y(1)) + i * kMomentRows * s.channels;
    k(kernels::NormGradient{k.from(0) + s.start(i),
                            k.from(1) + s.start(i),
                            {coefficients(i), sums, 1.0F / static_cast<float>(s.rows)},
                            k.to() + s.start(i),
                            s.rows,
                            s.channels,
                            k.slope()});
  }
}

// A sample of one image is cut into slabs as BatchNorm's nodes, on a tile of that sample alone.

Attributes as_batch_norm(const NodeView& n) {
  return with(n.node.attributes, {{"measured", true}, {"alone", true}});
}

bool instance_norm_stages(const NodeView& n, Builder& b) {
  const Images s(n);
  if (s.count > 1) return false;
  const ValueId moments =
      b.add("norm_moments", {n.in(0)}, as_batch_norm(n), {{{kMomentRows, s.channels}}});
  b.add_maker("instance_coefficients", {moments, n.in(1), n.in(2)}, n.node.attributes, {n.out(1)});
  b.add_maker("normalize", {n.in(0), n.out(1)}, as_batch_norm(n), {n.out()});
  return true;
}

void run_instance_coefficients(const Launch& k) {
  k(kernels::GroupCoefficients{k.x(0), k.x(1), k.x(2), k.y(), k.samples, k.size("channels"),
                               k.size("group"), k.size("rows"), k.real("epsilon")});
}

bool instance_norm_gradient_stages(const NodeView& n, Builder& b) {
  const Images s(n);
  if (s.count > 1) return false;
  b.add_maker("norm_gradient_sums", n.node.inputs, as_batch_norm(n), {n.out(1)});
  ValueId means = n.out(1);
  if (s.group > 1) {
    const Attributes groups{{"group", s.group}, {"columns", 1}, {"scale", 1}};
    means = b.add("repeat", {b.add("sum", {means}, groups)},
                  with(groups, {{"scale", 1 / static_cast<double>(s.group)}}));
  }
  b.add_maker("norm_gradient", {n.in(0), n.in(1), n.in(2), means}, as_batch_norm(n), {n.out()});
  return true;
}

Casting images_casting(const NodeView& n) {
  return {Casting::Results::follow, {n.out(1), n.in(2)}};
}

}  // namespace

Operators instance_norm_ops() {
  return {{"instance_norm", infer_instance_norm, instance_norm_gradient, run_instance_norm,
           images_workspace, images_casting, instance_norm_stages},
          {"instance_coefficients", run_instance_coefficients},
          {"instance_norm_gradient", run_instance_norm_gradient, images_workspace, images_casting,
           instance_norm_gradient_stages}};
}

}  // namespace overspill::ops
