// From one element type to another.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

kernels::Number number_of(const Type& type) {
  return type.element == Element::i64   ? kernels::Number::int64
         : type.element == Element::i32 ? kernels::Number::int32
                                        : kernels::Number::float32;
}

Types infer_convert(const NodeView& n) {
  static_cast<void>(n.units(0, kAnyNumbers | kInt32));
  return {{n.type(0).shape, n.choice("to", {"f32", "i64"}) == 0 ? Element::f32 : Element::i64,
           n.type(0).scope, n.type(0).layout}};
}

ValueId decompose_convert(const NodeView& n, Builder& /*unused*/) {
  return n.type(0).element == n.result().element ? n.in(0) : kAbsent;
}

void run_convert(const Launch& k) {
  k(kernels::Convert{numbers_of(k, 0), k.y(), number_of(k.result()), k.count(k.result())});
}

/// Row numbers that a kernel can trust, as kernels::ToIndices makes them.
void run_to_indices(const Launch& k) {
  k(kernels::ToIndices{numbers_of(k, 0), k.y<std::int32_t>(), k.count(k.result()),
                       k.integer("first"), k.size("rows"), k.size("beyond", 0)});
}

}  // namespace

kernels::Numbers numbers_of(const Launch& k, std::size_t input) {
  return {k.x(input), number_of(k.type(input))};
}

ValueId add_indices(Builder& b, ValueId numbers, Index first, Index rows, Index beyond) {
  return b.add("to_indices", {numbers}, {{"first", first}, {"rows", rows}, {"beyond", beyond}},
               {Type::of_indices(b.type(numbers).shape, {rows})});
}

Operators convert_ops() {
  return {{"convert", infer_convert, decompose_convert, run_convert, by_elements},
          {"to_indices", run_to_indices, by_elements}};
}

}  // namespace overspill::ops
