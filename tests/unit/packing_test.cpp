#include <algorithm>
#include <cmath>
#include <set>

#include "rtc/base/half.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

TEST_SUITE_BEGIN("packing");

TEST_CASE("every normal half survives a round trip, and ties go to even") {
  CHECK(from_half(0x3c00) == 1);
  CHECK(from_half(0xfbff) == -65504);
  CHECK(to_half(0x1p-15F) == 0);
  int wrong = 0;
  for (std::uint16_t half = 0x0400; half < 0x7bff; ++half) {
    const auto next = static_cast<std::uint16_t>(half + 1);
    const float middle = (from_half(half) + from_half(next)) / 2;
    const bool is_right =
        to_half(-from_half(half)) == (half | 0x8000) && to_half(middle) == (half % 2 == 0 ? half : next) &&
        to_half(std::nextafter(middle, 0.0F)) == half && to_half(std::nextafter(middle, 1e9F)) == next;
    wrong += is_right ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("bands shrink toward one row of windows") {
  const BandPlan plan(make_system({grid_sensor(40, 6)}, {1}), {});
  std::vector<std::uint32_t> window_rows;
  window_rows.reserve(plan.bands.size());
  for (const Band& band : plan.bands) window_rows.push_back(band.subapertures / 40);
  CHECK(window_rows == std::vector{5U, 5U, 5U, 5U, 5U, 4U, 3U, 3U, 2U, 2U, 1U});
  CHECK(plan.bands.back().rows == 240);
}

TEST_CASE("each slope has a column of its own, in a band that waits for all its pixels") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const System system = random_system(random, Precision::f32);
    const BandPlan plan(system, {.max_columns = 64});
    std::set<std::uint32_t> columns;
    for (const Band& band : plan.bands) {
      const SensorLayout& sensor = plan.sensors[band.sensor];
      const auto shift =
          static_cast<std::uint32_t>(*std::max_element(sensor.pupil_shift.begin(), sensor.pupil_shift.end()));
      const std::uint32_t last_subaperture = plan.subaperture_pixel[band.first_subaperture + band.subapertures - 1];
      CHECK((last_subaperture + shift) / sensor.width + sensor.window == band.rows);
      CHECK(band.columns <= 64);
      CHECK(band.first_column % band_alignment == 0);
      for (std::uint32_t i = 0; i < band.columns; ++i) columns.insert(band.first_column + i);
    }
    CHECK(columns.size() == system.slope_count());
    CHECK((columns == std::set(plan.column_of_slope.begin(), plan.column_of_slope.end())));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
