// BatchNorm is four nodes: the moments, which are summed over all tiles; the coefficients, for
// which the next tile waits; the running update; and `normalize`. The coefficients outlive the
// update of the weights, so what reads them can be recomputed at any time.
//
// Attributes: `channels`; `rows` of a sample; and `measured` if it uses the batch's statistics. A
// sixth input is a momentum that changes from step to step. With `alone`, a sample has statistics
// of its own, as in the stages of an instance norm.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using std::uint8_t;

Types infer_batch_norm(const NodeView& n) {
  const Index channels = n.size("channels");
  for (std::size_t i = 1; i <= 4; ++i) {
    n.expect(i, kWeights, {channels});
    n.require(n.graph.values[n.in(i)].role == ir::Role::parameter,
              "needs stored weights and statistics");
  }
  if (n.has(5)) n.expect(5, kWeights, {1});
  n.require(n.in(3) != n.in(4), "needs two running statistics");
  n.require(n.real("epsilon") >= 0 && n.real("momentum") >= 0,
            "needs no negative epsilon or momentum");
  return {{{n.units(0, kSampleFloats, channels), channels}}};
}

ValueId decompose_batch_norm(const NodeView& n, Builder& b) {
  const Index channels = n.size("channels");
  const Attributes norm{{"channels", channels},
                        {"rows", n.type(0).elements() / channels},
                        {"measured", n.flag("measured")}};
  const auto per_group = [&](Index rows) {
    return Types{{{rows, channels}, Element::f32, Scope::group}};
  };
  Values sources{n.in(1), n.in(2), n.in(3), n.in(4)};
  if (n.flag("measured"))
    sources = {n.in(1), n.in(2),
               b.add("norm_moments", {n.in(0)}, norm, per_group(kernels::kMomentRows))};
  const ValueId coefficients =
      b.add("norm_coefficients", sources, with(norm, {{"epsilon", n.real("epsilon")}}),
            per_group(kernels::kCoefficientRows));
  if (n.flag("measured"))
    b.add_update("norm_running_update", {sources[2], n.in(5)},
                 with(norm, {{"momentum", n.real("momentum")}, {"is_momentum_given", n.has(5)}}),
                 {n.in(3), n.in(4)});
  return b.add("normalize", {n.in(0), coefficients}, norm, {n.result()});
}

Index group_rows(const Launch& k) {
  return (k.flag("alone") ? 1 : k.group.size()) * k.size("rows");
}
/// What each row counts for in the statistics.
float row_share(const Launch& k) { return 1.0F / static_cast<float>(group_rows(k)); }
Index tile_rows(const Launch& k) { return k.count(k.type(0)) / k.size("channels"); }

Index leaves_workspace(const NodeView& n, Index samples) {
  return norm_workspace(n, samples * n.type(0).elements() / n.size("channels"), kernels::kLeafRows);
}

void run_norm_moments(const Launch& k) {
  const Index earlier = k.flag("alone") ? 0 : k.earlier_in_group() * k.size("rows");
  k(kernels::Moments<kernels::DenseRows>{{k.from(0)},
                                         k.y(),
                                         {tile_rows(k), k.size("channels"), k.scratch()},
                                         earlier + k.or_zero("earlier_rows"),
                                         joined_coefficients(k)});
}

/// From the weight, the bias, and the moments or else the running mean and variance.
void run_norm_coefficients(const Launch& k) {
  const Index channels = k.size("channels");
  const bool measured = k.flag("measured");
  k(kernels::NormCoefficients{k.x(2), measured ? k.x(2) + channels : k.x(3), k.x(0), k.x(1), k.y(),
                              channels, measured ? row_share(k) : 1.0F, k.real("epsilon")});
}

void norm_coefficients_gradient(const NodeView& n, Backward& back) {
  const Values gradients = back.add_all("norm_parameter_gradients", {back.gradient(n.out())}, {},
                                        {n.type(0), n.type(1)});
  for (const std::size_t i : {0, 1}) back.add_gradient(n.in(i), gradients[i]);
}

void run_norm_parameter_gradients(const Launch& k) {
  kernels::Many<kernels::SumRows> copies;
  for (std::size_t i = 0; i < k.node.outputs.size(); ++i) {
    const Index channels = k.graph.type(k.out(i)).elements();
    copies.add({k.x(i / 2) + i % 2 * channels, k.y(i), 1, 1, channels, 1.0F, k.accumulate()});
  }
  k(copies);
}

/// From each item's moments, the momentum if that is given, and perhaps the loss. With
/// `is_unbiased` they hold the variance itself, as those of two rows do.
void run_norm_running_update(const Launch& k) {
  kernels::Many<kernels::UpdateRunningMoments> updates;
  const std::size_t given = k.flag("is_momentum_given") ? 1 : 0;
  for (std::size_t i = 0; i < k.items(); ++i) {
    updates.add({k.x(i), k.updated(2 * i), k.updated(2 * i + 1),
                 k.type(i).elements() / kernels::kMomentRows,
                 k.flag("is_unbiased") ? 2 : k.group.size() * k.of_item("rows", i),
                 k.real("momentum"), k.x(k.items() + given), given > 0 ? k.x(k.items()) : nullptr});
  }
  k(updates);
}

/// From x and its coefficients, and perhaps a residual and its own. Only with a residual does the
/// activation need a mask, since it is otherwise derived from x again.
void run_normalize(const Launch& k) {
  k(kernels::Normalize{k.from(0), k.x(1), k.to(), tile_rows(k), k.size("channels"), k.slope(),
                       k.from(2), k.x(3), k.y<uint8_t>(1)});
}

/// The gradient of one norm's input. `measured` and the slope are that norm's.
class NormBackward {
 public:
  NormBackward(const NodeView& n, Backward& back, std::size_t input)
      : n_(n),
        back_(back),
        x_(n.in(input)),
        coefficients_(n.in(input + 1)),
        norm_(back.maker(coefficients_).attributes) {}

  /// Returns `dy`, or with `gates` the same behind the activation and summed with `more`.
  ValueId sum(ValueId dy, double slope, bool gates, ValueId mask = kAbsent,
              ValueId more = kAbsent) {
    Types types{norm_sums_type(n_)};
    if (gates) types.insert(types.begin(), back_.type(x_));
    const Values made = back_.add_all("norm_gradient_sums", {x_, dy, coefficients_, mask, more},
                                      with(norm_, {{"slope", slope}}), types);
    back_.add_gradient(coefficients_, made.back());
    // Running statistics pass on no gradient, so nothing need wait for the sums then.
    sums_ = std::get<bool>(norm_.at("measured")) ? made.back() : coefficients_;
    return gates ? made.front() : dy;
  }

  void hand_to_input(ValueId dy, double slope) {
    back_.emit(x_, "norm_gradient", {x_, dy, coefficients_, sums_},
               with(norm_, {{"slope", slope}}));
  }

  /// `x` holds maxima, so the gradient goes straight to what they were taken from. That is then
  /// read in one stretch of the backward pass, as it was in one of the forward pass.
  void hand_to_pooled(ValueId gated) {
    const NodeView pool(back_.graph, back_.maker(x_));
    Values inputs{pool.in(0), gated, pool.out(1), coefficients_, sums_};
    if (pool.has(2)) {
      const Values incoming = add_reverse_index(pool, back_, pool.in(2));
      inputs.insert(inputs.end(), {pool.in(2), incoming[0], incoming[1]});
    }
    back_.emit(pool.in(0), pool.node.op + "_norm_gradient", inputs,
               with(pool.node.attributes, norm_));
  }

 private:
  const NodeView& n_;
  Backward& back_;
  ValueId x_;
  ValueId coefficients_;
  Attributes norm_;
  ValueId sums_ = kAbsent;
};

void normalize_gradient(const NodeView& n, Backward& back) {
  NormBackward norm(n, back, 0);
  if (!n.has(2)) {
    const ValueId dy = norm.sum(back.gradient(n.out()), n.slope(), n.flag("pooled"));
    return n.flag("pooled") ? norm.hand_to_pooled(dy) : norm.hand_to_input(dy, n.slope());
  }
  // Both norms are summed before either is used, so they share one barrier.
  Values terms = back.terms(n.out());
  terms.push_back(kAbsent);
  const ValueId dy =
      norm.sum(terms[0], n.slope(), n.out(1) != kAbsent || terms[1] != kAbsent, n.out(1), terms[1]);
  if (n.has(3)) {
    NormBackward other(n, back, 2);
    other.hand_to_input(other.sum(dy, kNoActivation, false), kNoActivation);
  } else {
    back.add_gradient(n.in(2), dy);
  }
  norm.hand_to_input(dy, kNoActivation);
}

void run_norm_gradient_sums(const Launch& k) {
  const bool gates = k.out(1) != kAbsent;
  k(kernels::NormGradientSums{k.from(0),
                              k.from(1),
                              k.x(2),
                              k.y(gates ? 1 : 0),
                              {tile_rows(k), k.size("channels"), k.scratch()},
                              k.accumulate(),
                              k.slope(),
                              gates ? k.to() : nullptr,
                              k.x<uint8_t>(3),
                              k.from(4)});
}

void run_norm_gradient(const Launch& k) {
  k(kernels::NormGradient{k.from(0), k.from(1), norm_totals(k, 2, 3), k.to(), tile_rows(k),
                          k.size("channels"), k.slope()});
}

Index sample_rows(const NodeView& n) { return n.type(0).elements() / n.size("channels"); }

MaybeRegion moments_region(const NodeView& n, const MaybeWish& wish) {
  MaybeRegion region = by_rows(n, wish, sample_rows(n), n.node.outputs);
  if (!region) return region;
  region->narrow = [blocks = sample_rows(n) / region->rows](ir::Node& slab, Range rows) {
    slab.attributes["earlier_rows"] = blocks * rows.begin;
  };
  return region;
}

MaybeRegion normalize_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, sample_rows(n), {n.in(1)}, n.out(1));
}

MaybeRegion gradient_sums_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, sample_rows(n), {n.in(2), n.node.outputs.back()}, n.in(3));
}

MaybeRegion norm_gradient_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, sample_rows(n), {n.in(2), n.in(3)});
}

}  // namespace

std::string norm_name(const NodeView& n) {
  const std::string& mean = n.graph.parameters[n.graph.values[n.in(3)].index].name;
  return mean.substr(0, mean.rfind('.'));
}

std::vector<std::string> measured_norms(const ir::Graph& graph) {
  std::vector<std::string> names;
  for (const ir::Node& node : graph.nodes) {
    const NodeView n(graph, node);
    if (node.op == "batch_norm" && n.flag("measured") && !n.has(5)) names.push_back(norm_name(n));
  }
  return names;
}

Index norm_workspace(const NodeView& n, Index rows, Index group) {
  return kernels::Tree{rows, n.size("channels"), nullptr, group}.scratch_bytes(2);
}

Type norm_sums_type(const NodeView& n) {
  return {{2, n.size("channels")}, Element::f32, Scope::group};
}

kernels::NormCoefficients joined_coefficients(const Launch& k) {
  if (k.out(1) == kAbsent) return {};
  const std::size_t bias = k.node.inputs.size() - 1;
  return {nullptr,      nullptr,          k.x(bias - 1), k.x(bias), k.y(1), k.size("channels"),
          row_share(k), k.real("epsilon")};
}

kernels::NormTotals norm_totals(const Launch& k, std::size_t coefficients, std::size_t sums) {
  return {k.x(coefficients), k.x(sums), k.flag("measured") ? row_share(k) : 0.0F};
}

Operators batch_norm_ops() {
  return {{"batch_norm", infer_batch_norm, decompose_batch_norm},
          {"norm_moments", run_norm_moments, leaves_workspace, any_format, moments_region},
          {"norm_coefficients", norm_coefficients_gradient, run_norm_coefficients},
          {"norm_running_update", run_norm_running_update},
          {"normalize", normalize_gradient, run_normalize, OptionalMask(), any_format,
           normalize_region},
          {"norm_gradient_sums", run_norm_gradient_sums, leaves_workspace, any_format,
           gradient_sums_region},
          {"norm_parameter_gradients", run_norm_parameter_gradients},
          {"norm_gradient", run_norm_gradient, any_format, norm_gradient_region}};
}

}  // namespace overspill::ops
