// The 16-bit formats themselves, and the two ways in which their products run.
#include <fmt/format.h>

#include "devices/pages.hpp"
#include "kernels/cpu.hpp"
#include "kernels/cpu/libraries.hpp"
#include "kernels/widened.hpp"
#include "support/checks.hpp"

using namespace overspill;
using namespace overspill::kernels;
using namespace overspill::test;

namespace {

/// What a pattern of bits means by IEEE 754, for a format with so many bits after the point.
float meaning_of(unsigned bits, int digits) {
  const int top = (1 << (15 - digits)) - 1;
  const int exponent = static_cast<int>(bits >> digits) & top;
  const unsigned fraction = bits & ((1U << digits) - 1);
  const double size = exponent == top ? (fraction == 0 ? INFINITY : NAN)
                                      : std::ldexp(fraction + (exponent > 0 ? 1U << digits : 0),
                                                   std::max(exponent, 1) - top / 2 - digits);
  return static_cast<float>(bits >= 0x8000 ? -size : size);
}

/// Small whole numbers, whose products and sums are exact.
Floats whole_numbers(Index count, unsigned seed) {
  Floats values = random_floats(count, seed);
  for (float& value : values) value = std::round(2 * value);
  return values;
}

/// Runs `multiply` on operands of this format, in every form, against the plain product of floats.
template <class Multiply>
void check_products(Format format, const Multiply& multiply) {
  const auto launcher = make_cpu_launcher();
  for (const auto& [m, n, k, batch] : std::vector<std::array<Index, 4>>{{1, 1, 1, 1},
                                                                        {301, 37, 53, 1},
                                                                        {19, 13, 2503, 1},
                                                                        {7, 30, 9, 5},
                                                                        {900, 1100, 1300, 1},
                                                                        {130, 120, 110, 70}}) {
    const Index bytes = MatMul::workspace_bytes(m, n, k) + MatMul::widening_bytes(m, n, k, batch);
    const devices::Pages room(bytes);
    const std::array floats{whole_numbers(batch * m * k, 1), whole_numbers(batch * k * n, 2)};
    std::array stored = floats;
    for (const int i : {0, 1})
      launcher->launch(
          dense_copy(floats[i].data(), {stored[i].data(), format}, std::ssize(floats[i])));
    for (int form = 0; form < 8; ++form) {
      const std::string trial = fmt::format("{} x {} x {} in form {}", m, n, k, form);
      CAPTURE(trial);
      Floats expected(batch * m * n, 5);
      Floats actual = expected;
      MatMul call{floats[0].data(),
                  (form & 1) != 0,
                  floats[1].data(),
                  (form & 2) != 0,
                  expected.data(),
                  m,
                  n,
                  k,
                  (form & 4) != 0,
                  {room.data(), bytes},
                  batch};
      launcher->launch(call);
      call.a = {stored[0].data(), format};
      call.b = {stored[1].data(), format};
      call.c = actual.data();
      multiply(*launcher, call);
      CHECK(relative_error(actual, expected) == 0);
    }
  }
}

}  // namespace

TEST_CASE(
    "every 16-bit number is read exactly, and floats round to the nearest, with ties to even") {
  const auto launcher = make_cpu_launcher();
  for (const Format format : {Format::f16, Format::bf16}) {
    const int digits = format == Format::f16 ? 10 : 7;
    const unsigned infinity = 0x7fffU >> digits << digits;
    Floats given;
    std::vector<std::uint16_t> expected;
    for (unsigned bits = 0; bits <= 0xffff; ++bits) {
      const float own = meaning_of(bits, digits);
      const auto stored = static_cast<std::uint16_t>(bits);
      const float read = AnyNumber::load({&stored, format});
      if (std::isnan(own) ? !std::isnan(read) : read != own) FAIL_CHECK("misread: ", bits);
      if ((bits & 0x7fffU) >= infinity) continue;
      const bool is_largest = (bits & 0x7fffU) + 1 == infinity;
      const float middle = own + (is_largest ? own - meaning_of(bits - 1, digits)
                                             : meaning_of(bits + 1, digits) - own) /
                                     2;
      given.insert(given.end(),
                   {own, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 4 * middle)});
      for (const unsigned step : {0U, 0U, bits % 2, 1U}) expected.push_back(bits + step);
    }
    given.insert(given.end(), {INFINITY, -3.4028e38F, NAN});
    std::vector<std::uint16_t> actual(given.size());
    launcher->launch(dense_copy(given.data(), {actual.data(), format}, std::ssize(given)));
    CHECK(std::isnan(meaning_of(actual.back(), digits)));
    actual.pop_back();
    for (const unsigned bits : {infinity, infinity + 0x8000}) expected.push_back(bits);
    CHECK((actual == expected));
  }
}

TEST_CASE("a product that is too large to widen at once is multiplied in blocks") {
  check_products(Format::f16, multiply_widened);
}

TEST_CASE("oneDNN's product primitives are given the right pieces") {
  // Floats take the same way, so that it is tested on a processor without bf16 too.
  cpu::Products products;
  check_products(cpu_multiplies_bf16() ? Format::bf16 : Format::f32,
                 [&](Launcher& launcher, const MatMul& call) {
                   if (products.try_run(call)) return;
                   CHECK(cpu_multiplies_bf16());  // Its workspace for those is not ours to predict.
                   multiply_widened(launcher, call);
                 });
}
