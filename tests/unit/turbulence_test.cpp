// The shared von Kármán model, against its published limits.
#include "rtc/tools/reconstruction/turbulence.hpp"

#include "tests/support/testing.hpp"

namespace tau0::reconstruction {

TEST_SUITE("turbulence") {
  TEST_CASE("the structure function is Kolmogorov's at short distances, and saturates beyond the outer scale") {
    constexpr double outer_scale = 25;
    constexpr double r0 = 0.15;
    const VonKarman model(outer_scale, r0, 2 * std::numbers::pi, 40, 2002);  // At this wavelength, a path is a phase.
    const double near = 6.88 * std::pow(0.05 / r0, 5.0 / 3) * (1 - 1.485 * std::cbrt(0.05 / outer_scale));
    CHECK(std::abs(model.structure(0.03, 0.04) / near - 1) < 0.01);
    CHECK(std::abs(model.structure(50, 0) / (0.1726 * std::pow(outer_scale / r0, 5.0 / 3)) - 1) < 0.01);
  }
}

}  // namespace tau0::reconstruction
