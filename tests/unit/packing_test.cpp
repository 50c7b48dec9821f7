#include <algorithm>
#include <cmath>
#include <set>

#include "rtc/base/half.hpp"
#include "rtc/model/packed/tables.hpp"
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

TEST_CASE("the stages find each owner's scalars whole, and the filter that the mode and the law call for") {
  Random random(1);
  const System system = make_system({grid_sensor(2, 4), slopes_sensor(3)}, {3, 2});
  const BandPlan plan(system, {});
  Parameters parameters = random_parameters(system, random);
  parameters.ramp_frames = 7;
  parameters.sensors[0].brightest = 5;
  parameters.sensors[1].min_flux = 9;
  parameters.laws.resize(2);
  parameters.laws[1].offload_gain = 0.25;
  const Pages memory(plan.table_size * sizeof(float));
  const float* tables = memory.as<float>();
  const auto header_in = [&](LoopMode mode) {
    parameters.mode = mode;
    const std::size_t size = plan.sensors.size() * plan.padded_outputs;
    const MatrixConstants constants{std::vector<double>(size), std::vector<float>(size)};
    MatchedFilters filters;
    pack_tables(system, plan, parameters, constants, filters, {memory.as<float>(), plan.table_size});
    return struct_at<TableHeader>(tables);
  };

  const TableHeader closed = header_in(LoopMode::closed);
  CHECK((closed.filter == FilterKind::integrator));
  CHECK(closed.scalars.gain == parameters.gain);
  CHECK(closed.scalars.ramp_frames == 7);
  CHECK(struct_at<SensorScalars>(tables, plan.sensors[0].scalars).brightest == 5);
  CHECK(struct_at<SensorScalars>(tables, plan.sensors[1].scalars).min_flux == 9);
  CHECK(struct_at<MirrorScalars>(tables, plan.mirrors[1].scalars).offload_gain == 0.25);

  parameters.laws[0].numerator = {1, -0.5F};
  CHECK((header_in(LoopMode::closed).filter == FilterKind::iir));
  CHECK((header_in(LoopMode::hold).filter == FilterKind::frozen));
  const TableHeader bare = header_in(LoopMode::reconstruct);
  CHECK((bare.filter == FilterKind::integrator));
  CHECK(bare.scalars.gain == -1);
  CHECK(bare.scalars.ramp_frames == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
