// Activations stay channels-last and oneDNN picks the weights' layout: given ours, it would drop to
// reference code. So each call reorders the weights, or their gradient, through the workspace.
#include <dnnl.hpp>

#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "conv_pieces.hpp"
#include "grid.hpp"
#include "libraries.hpp"
#include "onednn.hpp"
#include "threads.hpp"

namespace overspill::kernels::cpu {
namespace {

using Tag = memory::format_tag;

memory::desc describe(const memory::dims& dims, Format format, Tag tag) {
  return {dims, data_type(format), tag};
}

memory::dims weight_dims(const ConvShape& s) {
  if (s.groups > 1) return s.by_axis(&Slide::size, {s.groups, s.group_outputs(), s.group_inputs()});
  return s.by_axis(&Slide::size, {s.outputs, s.inputs});
}

Tag weight_tag(const ConvShape& s) {
  if (s.has_depth()) return s.groups > 1 ? Tag::godhwi : Tag::odhwi;
  return s.groups > 1 ? Tag::gohwi : Tag::ohwi;
}

bool is_empty(const memory::desc& desc) {
#if DNNL_VERSION_MAJOR >= 3
  return desc.get(true) == nullptr;
#else
  return desc.is_zero();
#endif
}

struct Primitive {
  ConvPiece piece;
  memory::desc input;
  memory::desc output;
  memory::desc weights;
  memory::desc scratchpad;
  dnnl::primitive primitive;
  Index scratchpad_offset = 0;
};

/// Nothing unless oneDNN has fast code for it.
std::optional<Primitive> make_primitive(const dnnl::engine& engine, const Convolve& call,
                                        const ConvPiece& piece) {
  const ConvPass pass = call.pass;
  const Format format = call.first.format();
  const ConvShape& s = piece.shape;
  const Tag layout = s.has_depth() ? Tag::ndhwc : Tag::nhwc;
  const auto x = describe(s.by_axis(&Slide::input, {s.images, s.inputs}), format, layout);
  const auto y = describe(s.by_axis(&Slide::output, {s.images, s.outputs}), format, layout);
  const auto w = describe(weight_dims(s), format, Tag::any);
  const memory::dims strides = s.by_axis(&Slide::stride);
  const memory::dims before = s.by_axis(&Slide::padding);
  const memory::dims after = s.by_axis(&Slide::overhang);
  const auto direct = dnnl::algorithm::convolution_direct;
  const auto finish = [&](const auto& chosen, dnnl::query weights) -> std::optional<Primitive> {
    if (!is_worth_running(chosen)) return std::nullopt;
    return Primitive{
        piece, x, y, chosen.query_md(weights), chosen.scratchpad_desc(), dnnl::primitive(chosen)};
  };
  const auto forward = primitive_maker<dnnl::convolution_forward>(engine, false)(
      dnnl::prop_kind::forward_training, direct, x, w, y, strides, before, after);
  if (pass == ConvPass::forward) return finish(forward, dnnl::query::weights_md);
  if (forward.get(true) == nullptr) return std::nullopt;
  if (pass == ConvPass::input_gradient) {
    const auto chosen = primitive_maker<dnnl::convolution_backward_data>(engine, false, forward)(
        direct, x, w, y, strides, before, after);
    return finish(chosen, dnnl::query::weights_md);
  }
  const auto chosen = primitive_maker<dnnl::convolution_backward_weights>(engine, false, forward)(
      direct, x, describe(weight_dims(s), Format::f32, Tag::any), y, strides, before, after);
  return finish(chosen, dnnl::query::diff_weights_md);
}

/// Moves some of the filters between our layout and oneDNN's.
struct Reorder {
  memory::desc from;
  memory::desc to;
  dnnl::reorder primitive;
};

std::vector<Reorder> make_reorders(const dnnl::engine& engine, const Convolve& call,
                                   const memory::desc& theirs) {
  constexpr Index kFilterBlock = 64;
  const ConvShape& shape = call.shape;
  const Index blocks = shape.outputs / kFilterBlock;
  memory::dims one_block = weight_dims(shape);
  one_block[0] = kFilterBlock;
  const auto from_filter = [&](Index first) {
    memory::dims offsets(one_block.size());
    offsets[0] = first;
    return offsets;
  };
  // oneDNN cuts its layouts only between its own blocks, which may be of 24 filters.
  const bool divisible =
      shape.groups == 1 && shape.outputs % kFilterBlock == 0 && shape.inputs % kFilterBlock == 0 &&
      blocks > 1 && !is_empty(theirs.submemory_desc(one_block, from_filter(kFilterBlock), true));
  const Index parts = divisible ? lesser(blocks, thread_count()) : 1;
  dnnl::primitive_attr attributes;
  if (call.accumulate) {
    dnnl::post_ops add_to_target;
    add_to_target.append_sum();
    attributes.set_post_ops(add_to_target);
  }
  const Format format = call.pass == ConvPass::weight_gradient ? Format::f32 : call.second.format();
  std::vector<Reorder> reorders;
  for (Index i = 0; i < parts; ++i) {
    memory::desc from = describe(weight_dims(shape), format, weight_tag(shape));
    memory::desc to = theirs;
    if (parts > 1) {
      const Index first = blocks * i / parts * kFilterBlock;
      memory::dims dims = weight_dims(shape);
      dims[0] = blocks * (i + 1) / parts * kFilterBlock - first;
      from = from.submemory_desc(dims, from_filter(first));
      to = to.submemory_desc(dims, from_filter(first));
    }
    if (call.pass == ConvPass::weight_gradient) std::swap(from, to);
    const dnnl::reorder::primitive_desc chosen(engine, from, engine, to, attributes);
    reorders.push_back({from, to, dnnl::reorder(chosen)});
  }
  return reorders;
}

/// The workspace holds the reordered weights, or a gradient for each piece, then the scratchpads.
struct ConvPlan {
  std::vector<Primitive> primitives;
  std::vector<Reorder> reorders;
  Index weight_bytes = 0;
};

std::optional<ConvPlan> make_plan(const dnnl::engine& engine, const Convolve& call, Index pieces) {
  ConvPlan plan;
  for (const ConvPiece& piece : cut_convolution(call.pass, call.shape, pieces)) {
    std::optional<Primitive> primitive = make_primitive(engine, call, piece);
    if (!primitive) return std::nullopt;
    plan.primitives.push_back(std::move(*primitive));
  }
  const memory::desc weights = plan.primitives.front().weights;
  plan.weight_bytes = padded_bytes(weights);
  Index used = plan.weight_bytes;
  if (call.pass == ConvPass::weight_gradient) used *= static_cast<Index>(plan.primitives.size());
  for (Primitive& primitive : plan.primitives) {
    if (primitive.weights != weights) return std::nullopt;
    primitive.scratchpad_offset = used;
    used += padded_bytes(primitive.scratchpad);
  }
  if (used > call.workspace.bytes) return std::nullopt;
  plan.reorders = make_reorders(engine, call, weights);
  return plan;
}

}  // namespace

struct Convolutions::Cache : OneDnn {
  std::map<ConvKey, std::optional<ConvPlan>> plans;

  const std::optional<ConvPlan>& plan_for(const Convolve& call) {
    const auto [entry, is_new] = plans.try_emplace(call.key());
    const SerialOpenMp serial;
    const ConvShape& shape = call.shape;

    // Each piece of a weight gradient writes a whole copy of it.
    const Index least = call.pass == ConvPass::weight_gradient ? 4 * shape.filter() : 256;
    for (Index pieces = piece_count(thread_count(), shape.pixels(), least);
         is_new && !entry->second && pieces > 0; pieces /= 2) {
      entry->second = make_plan(engine, call, pieces);
    }
    return entry->second;
  }

  void reorder(const ConvPlan& plan, const void* from, void* to) const {
    for_each_piece(static_cast<Index>(plan.reorders.size()), [&](Index i) {
      const Reorder& part = plan.reorders[i];
      execute(part.primitive,
              {{DNNL_ARG_FROM, wrap(part.from, from)}, {DNNL_ARG_TO, wrap(part.to, to)}});
    });
  }

  void convolve(const Primitive& part, const Convolve& call, void* weights) const {
    const auto x = [&](Reals all) {
      return wrap(part.input, (all + part.piece.input_offset).address());
    };
    const auto y = [&](Reals all) {
      return wrap(part.output, (all + part.piece.output_offset).address());
    };
    const memory w = wrap(part.weights, weights);
    std::unordered_map<int, memory> arguments;
    if (call.pass == ConvPass::forward) {
      arguments = {
          {DNNL_ARG_SRC, x(call.first)}, {DNNL_ARG_WEIGHTS, w}, {DNNL_ARG_DST, y(call.result)}};
    } else if (call.pass == ConvPass::input_gradient) {
      arguments = {{DNNL_ARG_DIFF_DST, y(call.first)},
                   {DNNL_ARG_WEIGHTS, w},
                   {DNNL_ARG_DIFF_SRC, x(call.result)}};
    } else {
      arguments = {{DNNL_ARG_SRC, x(call.first)},
                   {DNNL_ARG_DIFF_DST, y(call.second)},
                   {DNNL_ARG_DIFF_WEIGHTS, w}};
    }
    arguments[DNNL_ARG_SCRATCHPAD] =
        wrap(part.scratchpad, static_cast<char*>(call.workspace.data) + part.scratchpad_offset);
    execute(part.primitive, arguments);
  }
};

Convolutions::Convolutions() : cache_(std::make_unique<Cache>()) {}
Convolutions::~Convolutions() = default;

bool Convolutions::try_run(const Convolve& call) {
  const std::optional<ConvPlan>& plan = cache_->plan_for(call);
  if (!plan) return false;
  auto* weights = static_cast<float*>(call.workspace.data);
  const auto pieces = static_cast<Index>(plan->primitives.size());
  if (call.pass != ConvPass::weight_gradient) {
    cache_->reorder(*plan, call.second.address(), weights);
    for_each_piece(pieces, [&](Index i) { cache_->convolve(plan->primitives[i], call, weights); });
    return true;
  }
  const Index floats = plan->weight_bytes / kFloatBytes;
  for_each_piece(
      pieces, [&](Index i) { cache_->convolve(plan->primitives[i], call, weights + i * floats); });
  if (pieces > 1) {
    run_grid(SumRows{weights + floats, weights, pieces - 1, pieces - 1, floats, 1.0F, true});
  }
  cache_->reorder(*plan, weights, call.result.address());
  return true;
}

}  // namespace overspill::kernels::cpu
