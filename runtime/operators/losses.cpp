#include "kernels/trees.hpp"
#include "operators/common.hpp"

namespace overspill::graph {

SlotId emit_cross_entropy(Tape& tape, SlotId logits, Index classes, SlotId labels,
                          std::optional<SlotId> weights, SlotId loss) {
  const Index rows = tape.elements(labels);
  const SlotId gradient = tape.like(logits);
  const auto run = [=](const Binding& b) {
    const Index all = b.samples * rows;
    float* losses = b.scratch();
    b.launch(kernels::CrossEntropy{b[logits], b.as<std::int32_t>(labels), losses, b[gradient], all,
                                   classes, static_cast<float>(b.step.label_smoothing),
                                   static_cast<float>(b.step.loss_scale),
                                   operators::address_or_null(b, weights)});
    kernels::sum_all_rows(b.launcher, {losses, b[loss], all, all, 1, 1.0F, b.accumulate()},
                          losses + all);
  };
  const auto workspace = [=](Index samples) {
    return (samples * rows + kernels::tree_floats(samples * rows, 1)) * kernels::kFloatBytes;
  };
  tape.emit({.name = "cross_entropy",
             .reads = operators::present({logits, labels, weights}),
             .writes = {gradient, loss},
             .workspace = workspace,
             .run = run});
  return gradient;
}

SlotId emit_total(Tape& tape, SlotId terms, SlotId loss) {
  const Index count = tape.elements(terms);
  const SlotId gradient = tape.like(terms);
  tape.emit({.name = "loss",
             .reads = {terms},
             .writes = {gradient, loss},
             .workspace =
                 [=](Index samples) {
                   return kernels::tree_floats(samples * count, 1) * kernels::kFloatBytes;
                 },
             .run =
                 [=](const Binding& b) {
                   const Index all = b.samples * count;
                   b.launch(kernels::Fill{b[gradient], all, 1});
                   kernels::sum_all_rows(b.launcher,
                                         {b[terms], b[loss], all, all, 1, 1.0F, b.accumulate()},
                                         b.scratch());
                 }});
  return gradient;
}

}  // namespace overspill::graph
