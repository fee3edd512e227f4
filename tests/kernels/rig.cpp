#include "kernels/rig.hpp"

#include <set>

#include "kernels/formats.hpp"

namespace overspill::test {

using kernels::AnyNumber;
using kernels::Format;

namespace {

/// The room that a call needs once it has 16 bits.
void give_room(kernels::Call& call, kernels::Workspace room) {
  if (auto* product = std::get_if<kernels::MatMul>(&call)) {
    product->workspace = {room.data, product->workspace.bytes +
                                         kernels::MatMul::widening_bytes(
                                             product->m, product->n, product->k, product->batch)};
    REQUIRE(product->workspace.bytes <= room.bytes);
  } else if (auto* convolution = std::get_if<kernels::Convolve>(&call)) {
    convolution->workspace = {room.data, convolution->shape.widening_bytes()};
    REQUIRE(convolution->workspace.bytes <= room.bytes);
  } else if (auto* attention = std::get_if<kernels::Attention>(&call)) {
    attention->widened = static_cast<float*>(room.data);
  } else if (auto* gradient = std::get_if<kernels::AttentionGradient>(&call)) {
    gradient->forward.widened = static_cast<float*>(room.data);
  }
}

/// Elements that are equal, or NaN in both, count as zeros.
double error_between(Floats actual, Floats expected) {
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(expected[i]) &&
        (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))))
      actual[i] = expected[i] = 0;
  }
  return relative_error(actual, expected);
}

Floats read_as(const std::byte* data, std::size_t count, Format format) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = AnyNumber::load({data, format, static_cast<Index>(i)});
  return values;
}

void write_as(std::byte* data, const Floats& values, Format format) {
  for (std::size_t i = 0; i < values.size(); ++i)
    AnyNumber::store({data, format, static_cast<Index>(i)}, values[i]);
}

Floats rounded(const Floats& values, Format format) {
  std::vector<std::byte> stored(2 * values.size());
  write_as(stored.data(), values, format);
  return read_as(stored.data(), values.size(), format);
}

}  // namespace

Rig::Memory Rig::download() {
  device_->synchronize();
  device_->copy(devices::Stream::download, 0, 0, end_ + kGuard);
  device_->synchronize();
  return {arenas_.host, arenas_.host + end_};
}

Rig::Memory Rig::result_of(const kernels::Call& call, const Memory& start) {
  std::ranges::copy(start, arenas_.host);
  device_->copy(devices::Stream::upload, 0, 0, end_);
  device_->synchronize();
  device_->launch(call);
  return download();
}

const Rig::Buffer& Rig::buffer_of(const void* address) const {
  const std::size_t offset = static_cast<const std::byte*>(address) - arenas_.device;
  return *std::find_if(buffers_.rbegin(), buffers_.rend(),
                       [&](const Buffer& one) { return one.begin <= offset; });
}

void Rig::check_narrow(const kernels::Call& call, const Memory& start,
                       const std::set<const Buffer*>& narrow, Format format) {
  Memory wide_start = start;
  Memory narrow_start = start;
  for (const Buffer* buffer : narrow) {
    const Floats values = read_as(&start[buffer->begin], buffer->floats(), Format::f32);
    write_as(&wide_start[buffer->begin], rounded(values, format), Format::f32);
    write_as(&narrow_start[buffer->begin], values, format);
  }
  kernels::Call changed = call;
  std::visit(
      [&](auto& kernel) {
        visit_reals(kernel, [&](auto& reals) {
          const Buffer& buffer = buffer_of(reals.address());
          std::byte* first = arenas_.device + buffer.begin;
          if (narrow.contains(&buffer))
            reals = {first, format, reals.floats() - reinterpret_cast<float*>(first)};
        });
      },
      changed);
  give_room(changed, {arenas_.device + kBytes, static_cast<Index>(kBytes)});

  const Memory expected = result_of(call, wide_start);
  const Memory actual = result_of(changed, narrow_start);
  const double last_place = format == Format::f16 ? 0x1p-10 : 0x1p-7;
  for (const Buffer& buffer : buffers_) {
    INFO("buffer ", &buffer - buffers_.data(), ", with ", narrow.size(), " in format ",
         static_cast<int>(format));
    const std::byte* own = actual.data() + buffer.begin;
    const Floats wanted = read_as(expected.data() + buffer.begin, buffer.floats(), Format::f32);
    if (narrow.contains(&buffer)) {
      // Only where the floats differ in their last place may the two round differently.
      CHECK(error_between(read_as(own, buffer.floats(), format), rounded(wanted, format)) <
            last_place / 8);
      CHECK(std::equal(own + 2 * buffer.floats(), own + 4 * buffer.floats(),
                       &narrow_start[buffer.begin] + 2 * buffer.floats()));
    } else if (buffer.kind == Buffer::Kind::floats) {
      // A card rounds each term of a convolution's weight gradient.
      CHECK(error_between(read_as(own, buffer.floats(), Format::f32), wanted) <
            (std::holds_alternative<kernels::Convolve>(call) ? last_place / 2 : 1e-5));
    } else if (buffer.kind == Buffer::Kind::integers) {
      CHECK(std::equal(own, actual.data() + buffer.end, expected.data() + buffer.begin));
    }
  }
}

void Rig::run(const kernels::Call& call) {
  std::set<const Buffer*> all;
  bool is_uniform = false;
  std::visit(
      [&]<class Kernel>(Kernel kernel) {
        is_uniform = kIsUniform<Kernel>;
        visit_reals(kernel, [&](kernels::Reals reals) { all.insert(&buffer_of(reals.address())); });
      },
      call);
  if (all.empty()) return device_->launch(call);
  const Memory start = download();
  for (const Format format : {Format::f16, Format::bf16}) check_narrow(call, start, all, format);
  // One at a time shows an operand that a kernel's `is_narrow` has forgotten.
  if (!is_uniform && all.size() > 1 && alone_.insert({call.index(), all.size()}).second) {
    for (const Buffer* buffer : all) check_narrow(call, start, {buffer}, Format::bf16);
  }
  result_of(call, start);
}

}  // namespace overspill::test
