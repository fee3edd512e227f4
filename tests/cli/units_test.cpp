#include "cli/units.hpp"

#include "overspill/plan.hpp"
#include "support/checks.hpp"
#include "training/loss_watch.hpp"

using namespace overspill::cli;
using overspill::parse_bytes;
using overspill::test::check_refused;

TEST_CASE("sizes are binary, decimal or plain") {
  constexpr std::size_t kGibibyte = std::size_t{1} << 30U;
  CHECK(parse_bytes("4GiB") == 4 * kGibibyte);
  CHECK(parse_bytes("3.5 GiB") == 7 * kGibibyte / 2);
  CHECK(parse_bytes("4g") == 4 * kGibibyte);
  CHECK(parse_bytes("4GB") == 4'000'000'000);
  CHECK(parse_bytes("512mib") == kGibibyte / 2);
  CHECK(parse_bytes("1234567") == 1234567);
  for (const char* bad : {"", "GiB", "-1g", "4 gigs", "3,5GiB", "nan", "inf", "1e30"}) {
    check_refused([&] { parse_bytes(bad); }, {"expected a size"});
  }
}

TEST_CASE("shapes are sizes joined by x") {
  CHECK(parse_shape("7x224X224x3") == overspill::Shape{7, 224, 224, 3});
  for (const char* bad : {"", "4096x", "0x3", "4096,9", "-1x3"}) {
    check_refused([&] { parse_shape(bad); }, {"expected a shape"});
  }
}

TEST_CASE("a loss that ran away and settled at chance is not back") {
  overspill::training::LossWatch watch;
  const auto hold = [&](double loss) {
    for (int step = 0; step < 200; ++step) watch.add(loss);
    return watch.add(loss);
  };
  for (const double healthy : {2.3, 1.45}) CHECK(hold(healthy));
  for (const double ruined : {1e4, 2.3}) CHECK_FALSE(hold(ruined));
  CHECK(watch.has_run_away);
  CHECK(hold(1.5));
  CHECK_FALSE(watch.has_run_away);
}
