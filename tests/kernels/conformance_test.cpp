#include "kernels/conformance.hpp"

TEST_CASE("every kernel conforms on the device under test") {
  overspill::test::check_every_kernel();
}
