// Runs kernels on the device under test, with every buffer between guard regions.
#pragma once

#include <algorithm>
#include <cstring>
#include <set>

#include "devices/selection.hpp"
#include "support/checks.hpp"

namespace overspill::test {

using kernels::Index;
using Doubles = std::vector<double>;

/// An odd count that leaves a tail after any warp or group.
inline constexpr Index kRows = 131;

class Rig {
 public:
  /// The width of the matrices that cases use, and their size at kRows.
  const Index columns;
  const Index cells = kRows * columns;

  explicit Rig(Index width = 19)
      : columns(width),
        device_(devices::select_device({.device = test_device()}, devices::Purpose::train).device),
        arenas_(device_->allocate(2 * kBytes, kBytes)) {
    std::memset(arenas_.host, kFill, kBytes);
    device_->copy(devices::Stream::upload, 0, 0, kBytes);
    device_->synchronize();
  }

  /// Room for a result. It starts as NaN, so a kernel that reads it first, or skips a cell, shows.
  template <class Element = float>
  Element* result(Index count) {
    const std::size_t offset = (end_ + 2 * kGuard - 1) / kGuard * kGuard;
    end_ = offset + count * sizeof(Element);
    REQUIRE(end_ + kGuard <= kBytes);
    buffers_.push_back({offset, end_,
                        std::is_same_v<Element, float>       ? Buffer::Kind::floats
                        : std::is_same_v<Element, std::byte> ? Buffer::Kind::scratch
                                                             : Buffer::Kind::integers});
    return reinterpret_cast<Element*>(arenas_.device + offset);
  }

  template <class Element>
  Element* put(const std::vector<Element>& values) {
    auto* buffer = result<Element>(values.size());
    const auto [offset, end, kind] = buffers_.back();
    std::memcpy(arenas_.host + offset, values.data(), end - offset);
    device_->copy(devices::Stream::upload, offset, offset, end - offset);
    device_->synchronize();
    return buffer;
  }

  kernels::Workspace workspace(Index bytes) { return {result<std::byte>(bytes), bytes}; }
  kernels::Tree tree(Index rows, Index floats, Index part_rows = kernels::kLeafRows) {
    kernels::Tree made{rows, columns, nullptr, part_rows};
    made.scratch = static_cast<float*>(workspace(made.scratch_bytes(floats)).data);
    return made;
  }
  kernels::Launcher& launcher() { return *device_; }
  /// A kernel that takes 16 bits must first do with them what it does with the same numbers as
  /// floats.
  void run(const kernels::Call& call);

  /// The whole buffer that starts at `buffer`. Also checks every guard.
  template <class Element>
  std::vector<Element> get(const Element* buffer) {
    download();
    std::vector<Element> values;
    std::size_t guard = 0;
    for (const auto& [offset, end, kind] : buffers_) {
      check_guard(guard, offset);
      guard = end;
      if (reinterpret_cast<const std::byte*>(buffer) != arenas_.device + offset) continue;
      values.resize((end - offset) / sizeof(Element));
      std::memcpy(values.data(), arenas_.host + offset, end - offset);
    }
    check_guard(guard, end_ + kGuard);
    return values;
  }

  void expect(kernels::Reals buffer, const Doubles& expected, double tolerance = 2e-6) {
    CHECK(relative_error(get(buffer.floats()), expected) < tolerance);
  }

 private:
  struct Buffer {
    enum class Kind : std::uint8_t { floats, integers, scratch };
    std::size_t begin;
    std::size_t end;
    Kind kind;
    [[nodiscard]] std::size_t floats() const { return (end - begin) / sizeof(float); }
  };
  using Memory = std::vector<std::byte>;

  /// As much again follows on the device, for the larger workspaces of 16-bit calls.
  static constexpr std::size_t kBytes = std::size_t{12} << 20U;
  static constexpr std::size_t kGuard = 256;
  static constexpr int kFill = 0xff;

  Memory download();
  Memory result_of(const kernels::Call& call, const Memory& start);
  [[nodiscard]] const Buffer& buffer_of(const void* address) const;
  void check_narrow(const kernels::Call& call, const Memory& start,
                    const std::set<const Buffer*>& narrow, kernels::Format format);

  void check_guard(std::size_t begin, std::size_t end) const {
    const auto intact = std::count(arenas_.host + begin, arenas_.host + end, std::byte{kFill});
    CHECK_MESSAGE(static_cast<std::size_t>(intact) == end - begin,
                  "a kernel wrote outside its buffers");
  }

  std::unique_ptr<devices::Device> device_;
  devices::Arenas arenas_;
  std::vector<Buffer> buffers_;
  std::set<std::pair<std::size_t, std::size_t>>
      alone_;  ///< The kinds of call whose operands have been tried singly.
  std::size_t end_ = 0;
};

/// `rule(0)` to `rule(count - 1)`.
template <class Rule>
Doubles tabulate(Index count, const Rule& rule) {
  Doubles values(count);
  for (Index i = 0; i < count; ++i) values[i] = rule(i);
  return values;
}

/// Of a function of all of `x`, by central differences.
template <class Scalar>
Doubles numeric_gradient(Doubles x, const Scalar& function) {
  return tabulate(std::ssize(x), [&](Index i) {
    const double own = x[i];
    x[i] = own + 1e-5;
    const double above = function(x);
    x[i] = own - 1e-5;
    const double below = function(x);
    x[i] = own;
    return (above - below) / 2e-5;
  });
}

inline double leaky(double value) { return value > 0 ? value : 0.2 * value; }

/// The mask of [rows, columns] values.
inline std::vector<std::uint8_t> mask_of(const Doubles& values, Index columns) {
  std::vector<std::uint8_t> mask(kernels::ceil_div(std::ssize(values) / columns, 8) * columns);
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (values[i] > 0) mask[i / columns / 8 * columns + i % columns] |= 1 << (i / columns % 8);
  }
  return mask;
}

/// Checks one kernel against plain loops in double precision. Every kernel of the registry needs a
/// definition, or the tests do not link.
template <class Kernel>
void conform(Rig& rig);

}  // namespace overspill::test
