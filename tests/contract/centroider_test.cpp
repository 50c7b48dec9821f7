// Every engine has the weighted, brightest-pixel, correlation and matched-filter centroiders.
#include <cmath>

#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

constexpr std::array held_centroiders{Centroider::weighted, Centroider::brightest, Centroider::correlation,
                                      Centroider::matched_filter};

Sensor with_centroider(Sensor sensor, Centroider centroider) {
  sensor.centroider = centroider;
  sensor.max_shift = (sensor.window - 1) / 2;
  return sensor;
}

/// One window of f32 pixels that need no calibration.
struct OneWindow {
  OneWindow(Centroider centroider, std::uint32_t side, std::vector<float> spot, std::uint32_t brightest = 0)
      : system(make_system({with_centroider(grid_sensor(1, side, 0, PixelType::f32), centroider)}, {1})),
        parameters(random_parameters(system, random)) {
    const std::size_t pixels = system.sensors[0].pixel_count();
    parameters.sensors[0] = {
        {.brightest = brightest}, std::vector(pixels, 0.0F), std::vector(pixels, 1.0F), {0, 0}, std::move(spot)};
    rig = make_rig(system, parameters);
    rig->start();
  }

  [[nodiscard]] const Result& step(const std::vector<float>& pixels) const {
    Frames frames{Frame(system.sensors[0].frame_bytes())};
    for (std::size_t i = 0; i < pixels.size(); ++i) set_pixel(system.sensors[0], frames[0], i, pixels[i]);
    return rig->step(frames);
  }

  Random random{1};
  System system;
  Parameters parameters;
  std::unique_ptr<Rig> rig;
};

std::vector<float> gaussian(std::size_t side, float x, float y, float pedestal) {
  std::vector<float> pixels;
  const float centre = static_cast<float>(side - 1) / 2;
  for (std::size_t row = 0; row < side; ++row) {
    for (std::size_t column = 0; column < side; ++column) {
      const float radius = std::hypot(static_cast<float>(column) - centre - x, static_cast<float>(row) - centre - y);
      pixels.push_back(pedestal + 100 * std::exp(-radius * radius / 3));
    }
  }
  return pixels;
}

TEST_CASE("weights, worked out by hand") {
  if (!has_engine()) return;
  const OneWindow window(Centroider::weighted, 2, {1, 3, 0, 2});
  CHECK(window.step({2, 4, 50, 1}).slopes == std::vector{0.375F, -0.375F});
  CHECK(window.step({0, 0, 50, 0}).outcome() == "dark");
  CHECK(window.step({1, 1, INFINITY, 1}).outcome() == "non_finite");
}

TEST_CASE("the brightest pixels, worked out by hand") {
  if (!has_engine()) return;
  OneWindow window(Centroider::brightest, 3, {}, 2);
  CHECK(window.step({1, 2, 11, 3, 5, 4, 0, 7, 2}).slopes == std::vector{0.75F, -0.5F});
  CHECK(window.step({9, 5, 5, 5, 5, 5, 5, 5, 0}).slopes == std::vector{-1.0F, -1.0F});
  CHECK(window.step(std::vector(9, 5.0F)).outcome() == "dark");
  CHECK(window.step({9, 8, 7, 1, 1, 1, 1, 1, -INFINITY}).outcome() == "non_finite");
  CHECK(window.step({9, 8, 7, 1, 1, 1, 1, 1, NAN}).outcome() == "non_finite");
  window.parameters.sensors[0].brightest = 9;
  window.rig->stage(window.parameters);
  CHECK(window.step({1, 1, 1, 1, 1, 9, 0, 1, 1}).slopes == std::vector{0.5625F, -0.0625F});
}

TEST_CASE("a correlation finds a spot to a tenth of a pixel, whatever the background") {
  if (!has_engine()) return;
  const OneWindow window(Centroider::correlation, 10, gaussian(10, 0, 0, 0));
  for (const float x : {-2.3F, 0.0F, 0.4F, 1.8F}) {
    const Result& result = window.step(gaussian(10, x, 0.3F - x / 2, 500));
    CHECK(std::abs(result.slopes[0] - x) < 0.1F);
    CHECK(std::abs(result.slopes[1] - (0.3F - x / 2)) < 0.1F);
  }
  CHECK(window.step(std::vector(100, 4095.0F)).slopes == std::vector{0.0F, 0.0F});
  std::vector<float> spoilt = gaussian(10, 0, 0, 0);
  spoilt.back() = NAN;
  CHECK(window.step(spoilt).outcome() == "non_finite");
  CHECK(window.step(std::vector(100, 0.0F)).outcome() == "dark");
}

TEST_CASE("a matched filter has a gain of 1 within a pixel of its spot, whatever the flux and the background") {
  if (!has_engine()) return;
  const OneWindow window(Centroider::matched_filter, 10, gaussian(10, 0.25F, -0.5F, 0));
  for (const float shift : {-1.0F, -0.4F, 0.0F, 0.1F, 1.0F}) {
    for (const float flux : {1e-3F, 1.0F, 1e3F}) {
      std::vector<float> pixels = gaussian(10, 0.25F + shift, -0.5F - shift / 2, shift == 0 ? 0 : 4);
      for (float& pixel : pixels) pixel *= flux;
      const Result& result = window.step(pixels);
      CHECK(std::abs(result.slopes[0] - 0.25F - shift) < 1e-3F + 0.06F * std::abs(shift));
      CHECK(std::abs(result.slopes[1] + 0.5F + shift / 2) < 1e-3F + 0.06F * std::abs(shift));
    }
  }
  for (std::size_t lit = 0; lit < 100; lit += 7) {
    std::vector<float> pixels(100);
    pixels[lit] = 1e-20F;
    for (const float slope : window.step(pixels).slopes) CHECK(std::abs(slope) <= 5);
  }
  std::vector<float> spoilt = gaussian(10, 0, 0, 0);
  spoilt.back() = NAN;
  CHECK(window.step(spoilt).outcome() == "non_finite");
  CHECK(window.step(std::vector(100, 0.0F)).outcome() == "dark");
}

TEST_CASE("a matched filter is the centre of gravity where its spot has no shape") {
  if (!has_engine()) return;
  Random random(2);
  std::vector<float> one_pixel(64);
  one_pixel[27] = 50;
  std::vector<float> stripe(64);
  for (std::size_t i = 0; i < 64; ++i) stripe[i] = gaussian(8, 0, 0, 0)[i % 8];
  std::vector<float> pixels(64);
  pixels[0] = 1;
  pixels[14] = 3;
  OneWindow window(Centroider::matched_filter, 8, std::vector(64, 0.0F));
  for (const std::vector<float>& spot : {std::vector(64, 0.0F), std::vector(64, -3.0F), std::vector(64, 0.1F),
                                         std::vector(64, FLT_MAX), one_pixel, stripe, scatter(random, 64, 1, 1.1F)}) {
    window.parameters.sensors[0].spot = spot;
    window.parameters.sensors[0].read_noise = spot[0] == 0 ? 0 : 1;
    window.rig->stage(window.parameters);
    CHECK(window.step(pixels).slopes == std::vector{1.0F, -2.75F});
  }
}

TEST_CASE("a matched filter follows its noise and its masked pixels") {
  if (!has_engine()) return;
  OneWindow window(Centroider::matched_filter, 10, gaussian(10, 0, 0, 0));
  std::vector<float> pixels = gaussian(10, 0.3F, 0, 0);
  SensorCalibration& calibration = window.parameters.sensors[0];
  calibration.bad_pixels.resize(100);
  calibration.bad_pixels[46] = calibration.bad_pixels[0] = 1;
  window.rig->stage(window.parameters);
  const float at_rest = window.step(calibration.spot).slopes[0];
  const float moved = window.step(pixels).slopes[0];
  CHECK(std::abs(moved - at_rest - 0.3F) < 0.03F);

  pixels[48] += 20;  // In the spot's wing, which counts for less as the read noise grows.
  const float disturbed = window.step(pixels).slopes[0];
  calibration.read_noise = 30;
  window.rig->stage(window.parameters);
  CHECK(window.step(pixels).slopes[0] - moved < 0.8F * (disturbed - moved));
}

TEST_CASE("matched filters on grids with and without gaps") {
  if (!has_engine()) return;
  Random random(5);
  std::vector<Sensor> sensors;
  for (const auto& [side, gap] : {std::pair(6U, 0U), {7U, 1U}, {12U, 3U}}) {
    Sensor& sensor = sensors.emplace_back(with_centroider(grid_sensor(4, side + gap), Centroider::matched_filter));
    sensor.window = side;
    sensor.subapertures.erase(sensor.subapertures.begin() + 5);
  }
  const System system = make_system(sensors, {3});
  const auto rig = make_rig(system, random_parameters(system, random));
  rig->start();
  rig->step(random_frames(system, random));
}

TEST_CASE("each centroider on random windows, with a change of its parameters") {
  if (!has_engine()) return;
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Sensor sensor = random_sensor(random, SensorType::shack_hartmann, static_cast<PixelType>((seed + seed / 4) % 4));
    sensor = with_centroider(sensor, held_centroiders.at(seed % 4));
    sensor.max_shift = std::min(sensor.max_shift, 3U);
    const System system = make_system({sensor, grid_sensor(1, 4)}, {5});
    const auto rig = make_rig(system, random_parameters(system, random));
    rig->start();
    rig->step(random_frames(system, random));
    rig->stage(random_parameters(system, random));
    rig->step(random_frames(system, random));
  }
}

TEST_CASE("each centroider on the largest window") {
  if (!has_engine()) return;
  Random random(8);
  std::vector<Sensor> sensors;
  sensors.reserve(held_centroiders.size());
  for (const Centroider centroider : held_centroiders)
    sensors.push_back(with_centroider(grid_sensor(1, max_held_window), centroider));
  const System system = make_system(sensors, {3});
  const auto rig = make_rig(system, random_parameters(system, random));
  rig->start();
  rig->step(random_frames(system, random));
}

}  // namespace
}  // namespace tau0::testing
