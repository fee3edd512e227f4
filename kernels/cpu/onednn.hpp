// What the users of oneDNN's primitives share.
#pragma once

#include <dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "kernels/lanes.hpp"

namespace overspill::kernels::cpu {

using dnnl::memory;

inline memory::data_type data_type(Format format) {
  using Type = memory::data_type;
  return format == Format::f32 ? Type::f32 : format == Format::f16 ? Type::f16 : Type::bf16;
}

inline Index padded_bytes(const memory::desc& desc) {
  constexpr Index kAlignment = 256;
  return ceil_div(static_cast<Index>(desc.get_size()), kAlignment) * kAlignment;
}

/// oneDNN 3 takes an operation's arguments directly, where oneDNN 2 wants them in a descriptor. The
/// result is empty if oneDNN cannot do the operation.
template <class Primitive, class... Hint>
auto primitive_maker(const dnnl::engine& engine, bool accumulate, const Hint&... hint) {
  return [&, accumulate](const auto&... arguments) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    dnnl::post_ops afterwards;
    if (accumulate) afterwards.append_sum();
    attributes.set_post_ops(afterwards);
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine, arguments..., hint..., attributes, true);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                              engine, hint..., true);
#endif
  };
}

/// oneDNN's reference code is some 200 times slower than the rest.
inline bool is_worth_running(const dnnl::primitive_desc_base& chosen) {
  return chosen.get(true) != nullptr &&
         !std::string_view(chosen.impl_info_str()).starts_with("ref");
}

struct OneDnn {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};

  [[nodiscard]] memory wrap(const memory::desc& desc, const void* data) const {
    return {desc, engine, const_cast<void*>(data)};  // oneDNN has no read-only memory type.
  }
  void execute(const dnnl::primitive& primitive,
               const std::unordered_map<int, memory>& arguments) const {
    dnnl::stream stream(engine);
    primitive.execute(stream, arguments);
    stream.wait();
  }
};

}  // namespace overspill::kernels::cpu
