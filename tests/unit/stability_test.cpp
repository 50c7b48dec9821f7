// The Schur-Cohn test, on filters and loops whose poles are known.
#include "rtc/base/algebra/stability.hpp"

#include "tests/support/testing.hpp"

namespace tau0::algebra {

TEST_SUITE("stability") {
  TEST_CASE("an integrator with two frames of delay is stable up to a gain of 1") {
    CHECK(is_stable({1, -1, 0.99}));
    CHECK_FALSE(is_stable({1, -1, 1.01}));
  }

  TEST_CASE("one pole on or outside the unit circle is found") {
    CHECK_FALSE(is_stable({1, -1}));
    CHECK_FALSE(is_stable({1, -1.3, 0.22}));  // At 1.1 and 0.2, so their product is small.
    CHECK(is_stable({1, -1.1, 0.18}));        // At 0.9 and 0.2.
    CHECK_FALSE(is_stable({1, NAN}));
  }
}

}  // namespace tau0::algebra
