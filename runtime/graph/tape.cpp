#include "graph/tape.hpp"

#include <algorithm>
#include <stdexcept>

namespace overspill::graph {

using scheduler::Role;

std::byte* Binding::address(SlotId slot) const {
  std::size_t position = 0;
  for (const auto* slots : {&node.reads, &node.writes, &node.updates}) {
    for (const SlotId operand : *slots) {
      if (operand == slot) return addresses[position];
      ++position;
    }
  }
  throw std::logic_error(node.name + " uses a slot that it does not declare");
}

Tape::Tape(const Graph& graph, const HostLayout& layout, Index batch, bool training)
    : graph_(graph),
      layout_(layout),
      training_(training),
      program_{.batch = batch, .group = batch, .slot_bytes = layout.bytes} {}

Program Tape::training(const Graph& graph, const HostLayout& layout, Index batch,
                       const Recipe& recipe) {
  Tape tape(graph, layout, batch, true);
  if (!graph.counters.empty())
    tape.program_.group = std::min(recipe.norm_group.value_or(batch), batch);
  const SlotId logits = tape.run_forward();
  if (!tape.wants_gradient(logits)) {
    throw std::invalid_argument("the model's output depends on no trainable layer");
  }
  const TensorType& output = graph.tensors[graph.output.value()].type;
  const SlotId labels = tape.add_slot({.elements = output.rows(),
                                       .tiled = true,
                                       .indices = IndexRange{output.channels()},
                                       .role = Role::input,
                                       .host_offset = layout.labels});
  const SlotId loss =
      tape.add_slot({.elements = 1, .role = Role::output, .host_offset = layout.loss});
  std::optional<SlotId> weights;
  if (recipe.weighs_classes) {
    weights = tape.add_slot(
        {.elements = output.channels(), .role = Role::state, .host_offset = layout.class_weights});
  }
  tape.add_gradient(
      logits, graph.output_is_loss
                  ? emit_total(tape, logits, loss)
                  : emit_cross_entropy(tape, logits, output.channels(), labels, weights, loss));
  tape.run_backward(recipe);
  return std::move(tape).finish();
}

Program Tape::evaluation(const Graph& graph, const HostLayout& layout, Index batch) {
  Tape tape(graph, layout, batch, false);
  const SlotId logits = tape.run_forward();
  tape.program_.slots[logits].role = Role::output;
  tape.program_.slots[logits].host_offset = layout.logits;
  return std::move(tape).finish();
}

/// Leaves out the nodes whose results nothing uses, as around frozen layers.
Program Tape::finish() && {
  std::vector<bool> needed(program_.slots.size());
  std::vector<Node> kept;
  for (std::size_t id = program_.nodes.size(); id-- > 0;) {
    Node& node = program_.nodes[id];
    if (node.updates.empty() &&
        std::none_of(node.writes.begin(), node.writes.end(), [&](SlotId slot) {
          return needed[slot] || program_.slots[slot].role == Role::output;
        })) {
      if (id < program_.forward_nodes) --program_.forward_nodes;
      continue;
    }
    for (const SlotId slot : node.reads) needed[slot] = true;
    kept.push_back(std::move(node));
  }
  program_.nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  return std::move(program_);
}

SlotId Tape::add_slot(const Slot& slot) {
  program_.slots.push_back(slot);
  wanted_.push_back(false);
  terms_.emplace_back();
  return program_.slots.size() - 1;
}

SlotId Tape::tiled(Index elements_per_sample) {
  return add_slot({.elements = elements_per_sample, .tiled = true});
}

SlotId Tape::tiled_indices(Index elements_per_sample, Index element_bytes, IndexRange range) {
  return add_slot({elements_per_sample, element_bytes, true, range});
}

SlotId Tape::shared(Index elements) { return add_slot({.elements = elements}); }

SlotId Tape::by_group(Index elements) { return add_slot({.elements = elements, .by_group = true}); }

SlotId Tape::like(SlotId slot, std::optional<Index> size) {
  return add_slot({.elements = size.value_or(elements(slot)), .tiled = is_tiled(slot)});
}

SlotId Tape::parameter(std::size_t id, std::optional<kernels::Range> rows) {
  const Parameter& whole = graph_.parameters[id];
  const Index all_rows = whole.shape.empty() ? 1 : whole.shape[0];
  const kernels::Range range = rows.value_or(kernels::Range{0, all_rows});
  const auto known = pieces_.find({id, range.begin});
  if (known != pieces_.end()) return parameters_used_.emplace_back(known->second);

  const Index row_elements = element_count(whole.shape) / all_rows;
  std::vector<std::size_t> offsets = layout_.parameters[id];
  for (std::size_t& offset : offsets) offset += range.begin * row_elements * kernels::kFloatBytes;
  const SlotId slot = add_slot({.elements = (range.end - range.begin) * row_elements,
                                .role = Role::state,
                                .host_offset = offsets.front()});
  wanted_[slot] = whole.trainable;
  records_.back().first_used.push_back(
      {slot, {offsets.begin() + 1, offsets.end()}, current_, whole.group});
  parameters_used_.push_back(slot);
  return pieces_[{id, range.begin}] = slot;
}

void Tape::emit(Node node) {
  node.layer = graph_.tensors[current_].layer;
  program_.nodes.push_back(std::move(node));
}

void Tape::add_gradient(SlotId slot, SlotId term) {
  if (!wanted_[slot]) return;
  gradient(slot);
  terms_[slot].push_back(term);
  if (!is_tiled(slot)) gradient(slot);
}

std::optional<SlotId> Tape::gradient(SlotId slot) {
  if (terms_[slot].empty()) return std::nullopt;
  if (terms_[slot].size() == 2) {
    const SlotId sum = emit_sum(*this, terms_[slot][0], terms_[slot][1]);
    terms_[slot] = {sum};
  }
  return terms_[slot].front();
}

SlotId Tape::chain(const std::vector<SlotId>& operands, Forward stage) {
  const SlotId result = stage.result;
  if (!stage.backward) return result;
  chain(operands, {result}, [rule = std::move(stage)](Tape& tape) {
    const std::vector<SlotId> terms = tape.terms_[rule.result];
    if (terms.size() == 2 && rule.backward_from_terms)
      return rule.backward_from_terms(tape, terms[0], terms[1]);
    rule.backward(tape, tape.gradient(rule.result).value());
  });
  return result;
}

void Tape::chain(const std::vector<SlotId>& operands, const std::vector<SlotId>& results,
                 std::function<void(Tape&)> backward) {
  const bool wanted =
      std::any_of(operands.begin(), operands.end(), [&](SlotId slot) { return wanted_[slot]; });
  for (const SlotId result : results) wanted_[result] = wanted;
  records_.push_back({current_, results, std::move(backward)});
}

SlotId Tape::run_forward() {
  const std::size_t output = graph_.result(training_);
  const std::vector<int> uses = graph_.count_uses({output}, training_);
  std::vector<SlotId> slot_of(graph_.tensors.size());
  for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
    const TensorNode& input = graph_.tensors[graph_.inputs[i]];
    const TensorType& type = input.type;
    std::optional<IndexRange> indices;
    if (type.data_type == DataType::int32) indices = {input.index_limit.value_or(1)};
    slot_of[graph_.inputs[i]] = add_slot({.elements = type.elements(),
                                          .tiled = true,
                                          .indices = indices,
                                          .role = Role::input,
                                          .host_offset = layout_.inputs[i]});
  }
  for (std::size_t id = 0; id <= output; ++id) {
    const TensorNode& tensor = graph_.tensors[id];
    if (uses[id] == 0 || !tensor.lower) continue;
    std::vector<SlotId> operands;
    for (const std::size_t operand : tensor.operands) operands.push_back(slot_of[operand]);
    current_ = id;
    parameters_used_.clear();
    records_.push_back(
        {.tensor = id});  // It takes the parameters, to update them after all stages.
    Forward lowered = tensor.lower(*this, operands);
    operands.insert(operands.end(), parameters_used_.begin(), parameters_used_.end());
    slot_of[id] = chain(operands, std::move(lowered));
  }
  program_.forward_nodes = program_.nodes.size();
  return slot_of[output];
}

void Tape::run_backward(const Recipe& recipe) {
  std::vector<Piece> waiting;
  std::optional<SlotId> squares;
  for (; !records_.empty(); records_.pop_back()) {
    const Record& record = records_.back();
    current_ = record.tensor;
    if (std::any_of(record.results.begin(), record.results.end(),
                    [&](SlotId slot) { return !terms_[slot].empty(); })) {
      record.backward(*this);
    }
    for (const Piece& piece : record.first_used) {
      const std::optional<SlotId> whole = gradient(piece.slot);
      if (!whole) continue;
      if (recipe.most_gradient_norm) {
        squares = emit_squares(*this, *whole, squares);
        waiting.push_back(piece);
      } else {
        update(piece, recipe.optimizer, std::nullopt);
      }
    }
  }
  if (!squares) return;
  const SlotId factor = emit_clip_factor(*this, *squares, recipe.most_gradient_norm.value());
  // The latest gradients are the likeliest to be on the device still.
  for (; !waiting.empty(); waiting.pop_back()) update(waiting.back(), recipe.optimizer, factor);
}

void Tape::update(const Piece& piece, Optimizer optimizer, std::optional<SlotId> factor) {
  current_ = piece.tensor;
  std::vector<SlotId> moments;
  for (const std::size_t offset : piece.moment_offsets) {
    moments.push_back(
        add_slot({.elements = elements(piece.slot), .role = Role::state, .host_offset = offset}));
  }
  emit_update(*this, optimizer, piece.group, piece.slot, gradient(piece.slot).value(), moments,
              factor);
}

}  // namespace overspill::graph
