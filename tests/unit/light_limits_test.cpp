// What is taken for dark, given the light that a loop closed on.
#include "rtc/server/supervisor/light_limits.hpp"

#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// The limits of one sensor of 100 subapertures, whose mean photons are these.
template <class Photons>
SensorCalibration light_limits_of(SensorType type, Photons photons, float min_flux = 0) {
  Sensor sensor = grid_sensor(10, 1);
  sensor.type = type;
  const System system = make_system({sensor}, {1});
  Random random(1);
  Fluxes fluxes(8, std::vector<float>(system.slope_count()));
  for (std::vector<float>& frame : fluxes) {
    for (std::size_t i = 0; i < 100; ++i) frame[i] = static_cast<float>(std::poisson_distribution(photons(i))(random));
  }
  Parameters set;
  set.sensors.resize(1);
  set.sensors[0].min_flux = min_flux;
  set_light_limits(system, fluxes, set);
  return set.sensors[0];
}

TEST_CASE("a bright window's floor is a share of its own flux, and a faint one has none") {
  const auto limits = light_limits_of(SensorType::shack_hartmann, [](std::size_t i) { return i < 90 ? 2000.0 : 5.0; });
  CHECK(limits.floors.at(0) == doctest::Approx(100).epsilon(0.05));
  CHECK(limits.floors.at(99) == 0);
  CHECK(limits.least_light == doctest::Approx(90.0 / 4 + 10).epsilon(0.05));
}

TEST_CASE("chance alone never leaves too few of a very faint star's windows") {
  const auto limits = light_limits_of(SensorType::shack_hartmann, [](std::size_t /*i*/) { return 0.2; });
  CHECK(std::ranges::max(limits.floors) == 0);
  CHECK(limits.least_light == 0);
}

TEST_CASE("a min_flux takes the floors' place, and a hot pixel still is no star") {
  const auto even = [](std::size_t /*i*/) { return 2000.0; };
  const auto windows = light_limits_of(SensorType::shack_hartmann, even, 5);
  CHECK(windows.floors.empty());
  CHECK(windows.least_light == 25);
  const auto pyramid = light_limits_of(SensorType::pyramid, even, 5);
  CHECK(pyramid.least_light == 500);
  CHECK(pyramid.light_cap == 62.5);
}

TEST_CASE("a hot pixel does not count toward the light that a pyramid closed on") {
  const auto limits = light_limits_of(SensorType::pyramid, [](std::size_t i) { return i == 7 ? 60000.0 : 100.0; });
  CHECK(limits.least_light == doctest::Approx(0.05 * 97 * 100).epsilon(0.02));
  CHECK(limits.light_cap == limits.least_light / 8);
}

TEST_CASE("an image whose light lies in a few pixels has no cap") {
  const auto limits = light_limits_of(SensorType::pixels, [](std::size_t i) { return i < 9 ? 5000.0 : 1.0; });
  CHECK(limits.light_cap == SensorScalars{}.light_cap);
  CHECK(limits.least_light > 0);
}

TEST_CASE("a far fainter light is one to close on only if an operator expects it, and it fills the pupil") {
  const System system = make_system({grid_sensor(10, 1)}, {1});
  const auto even = [&](float flux) { return Fluxes(8, std::vector(system.slope_count(), flux)); };
  Fluxes hot = even(0);
  for (std::vector<float>& frame : hot) frame[7] = 60000;
  CHECK_FALSE(is_light_gone(system, even(1), {}, 0.05, false));
  CHECK_FALSE(is_light_gone(system, even(200), even(2000), 0.05, false));
  CHECK(is_light_gone(system, even(40), even(2000), 0.05, false));
  CHECK_FALSE(is_light_gone(system, even(40), even(2000), 0.05, true));
  CHECK(is_light_gone(system, hot, even(2000), 0.05, true));
}

}  // namespace
}  // namespace tau0::testing
