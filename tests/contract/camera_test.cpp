// Every engine takes raw frames, masks bad pixels, subtracts the background, and has the windows' own thresholds.
#include <algorithm>
#include <numeric>

#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

/// One window in the first corner of an f32 frame, with a dark of 1 and a flat of 1.
struct CornerWindow {
  CornerWindow(std::uint32_t side, std::uint32_t margin, std::vector<std::uint32_t> unlit = {}) {
    Sensor sensor = grid_sensor(1, side, margin, PixelType::f32);
    sensor.background_pixels = std::move(unlit);
    system = make_system({sensor}, {1});
    Random random(1);
    parameters = random_parameters(system, random);
    calibration() = {{}, std::vector(sensor.pixel_count(), 1.0F), std::vector(sensor.pixel_count(), 1.0F), {0, 0}};
    rig = make_rig(system, parameters);
    rig->start();
  }

  SensorCalibration& calibration() { return parameters.sensors[0]; }
  [[nodiscard]] const Result& step(const std::vector<float>& light) const {
    rig->stage(parameters);
    Frames frames{Frame(system.sensors[0].frame_bytes())};
    for (std::size_t i = 0; i < light.size(); ++i) set_pixel(system.sensors[0], frames[0], i, 1 + light[i]);
    return rig->step(frames);
  }

  System system;
  Parameters parameters;
  std::unique_ptr<Rig> rig;
};

void give_window_thresholds(const System& system, Parameters& parameters, Random& random) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (system.sensors[s].type != SensorType::shack_hartmann) continue;
    parameters.sensors[s].peak_share = 0.3F;
    parameters.sensors[s].window_thresholds = scatter(random, system.sensors[s].subapertures.size(), 0, 100);
  }
}

TEST_CASE("a window's thresholds, worked out by hand") {
  if (!has_engine()) return;
  CornerWindow window(2, 0);
  const std::vector<float> light{1, 8, 2, 4};
  window.calibration().peak_share = 0.25F;
  CHECK(window.step(light).slopes == std::vector{0.5F, -0.25F});
  CHECK(window.step({1, 8, NAN, 4}).outcome() == "non_finite");
  window.calibration().window_thresholds = {1};  // The larger one counts.
  CHECK(window.step(light).fluxes[0] == 8);
  window.calibration().window_thresholds = {4};
  CHECK(window.step(light).slopes == std::vector{0.5F, -0.5F});
  window.calibration().peak_share = 0;
  window.calibration().threshold = 3;
  CHECK(window.step(light).fluxes[0] == 1);
  window.calibration().threshold = 4;
  CHECK(window.step(light).outcome() == "dark");
}

TEST_CASE("the background and bad pixels, worked out by hand") {
  if (!has_engine()) return;
  CornerWindow window(2, 1, {2, 5, 8});
  const Result& lit = window.step({10, 16, 9, 10, 12, 10, 500, 500, 11});
  CHECK(lit.slopes == std::vector{0.5F, -0.25F});
  CHECK(lit.fluxes[0] == 8);
  window.calibration().bad_pixels = {1, 0, 0, 0, 0, 0, 0, 0, 1};
  // A background below the dark's level must not light the bad pixel.
  CHECK(window.step({900, -4, -11, -10, -8, -9, 0, 0, 900}).slopes == std::vector{0.5F, -0.25F});
  CHECK(window.step({0, 7, 7, 7, 7, 7, 0, 0, 0}).outcome() == "dark");
  CHECK(window.step({0, 7, NAN, 7, 7, 0, 0, 0, 0}).outcome() == "non_finite");
}

TEST_CASE("window thresholds for each centroider, and for windows too wide to hold") {
  if (!has_engine()) return;
  Random random(3);
  std::vector<Sensor> sensors{grid_sensor(2, max_held_window + 3, 1, PixelType::u8)};
  for (std::size_t kind = 0; kind < centroider_names.size(); ++kind) {
    Sensor& sensor = sensors.emplace_back(grid_sensor(3, 5));
    sensor.centroider = static_cast<Centroider>(kind);
    sensor.max_shift = 1;
  }
  for (const std::ptrdiff_t count : {std::ptrdiff_t{2}, std::ssize(sensors)}) {  // The kernel has two instances.
    const System system = make_system({sensors.begin(), sensors.begin() + count}, {3});
    Parameters parameters = random_parameters(system, random);
    give_window_thresholds(system, parameters, random);
    const auto rig = make_rig(system, parameters);
    rig->start();
    rig->step(random_frames(system, random));
  }
}

TEST_CASE("random raw frames, with backgrounds and bad pixels") {
  if (!has_engine()) return;
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Sensor sensor = random_sensor(random, static_cast<SensorType>(seed % 3), static_cast<PixelType>(seed % 4));
    Readout readout{.width = sensor.width + pick(random, 0, 3), .header_pixels = pick(random, 0, 70)};
    readout.pixels = (sensor.height + divide_up(readout.header_pixels, readout.width)) * readout.width;
    if (seed % 2 == 0) {
      readout.map.resize(readout.pixels);
      std::iota(readout.map.begin(), readout.map.end(), 0);
      std::shuffle(readout.map.begin(), readout.map.end(), random);
      readout.map.resize(sensor.pixel_count());
    }
    sensor.readout = readout;
    const auto pixels = static_cast<std::uint32_t>(sensor.pixel_count());
    for (std::uint32_t i = seed % 4 * 100; i > 0; --i) sensor.background_pixels.push_back(pick(random, 1, pixels - 1));
    const System system = make_system({grid_sensor(2, 4), sensor}, {5});
    Parameters parameters = random_parameters(system, random);
    parameters.sensors[1].bad_pixels.resize(pixels);
    for (std::uint32_t i = pixels / 10; i > 0; --i) parameters.sensors[1].bad_pixels[pick(random, 0, pixels - 1)] = 1;
    const auto rig = make_rig(system, parameters);
    rig->start();
    for (int frame = 0; frame < 2; ++frame) rig->step(random_frames(system, random));
  }
}

TEST_CASE("a fetched frame may have a header that splits its rows, and a background") {
  if (!has_engine()) return;
  Random random(4);
  Sensor sensor = grid_sensor(6, 4, 2);
  sensor.centroider = Centroider::brightest;
  sensor.readout = {.width = sensor.width, .pixels = (sensor.height + 2) * sensor.width, .header_pixels = 36};
  sensor.background_pixels = {24, 25, 50, 51};
  sensor.subapertures.resize(33);  // So that the bands, which are cut from the end, part a row of windows.
  const System system = make_system({sensor}, {5});
  const auto rig = make_rig(system, random_parameters(system, random));
  rig->start();
  rig->step(random_frames(system, random));
  const Frames frames = random_frames(system, random);
  const Frame raw = raw_frame(sensor, frames[0]);
  FrameWriter& writer = rig->writer(0);
  REQUIRE(writer.begin(1, now_ns()));
  for (std::size_t at = 0; at < raw.size(); at += sensor.row_bytes()) {
    std::copy_n(&raw[at], sensor.row_bytes(), &writer.pixels()[at]);
    writer.publish(at + sensor.row_bytes(), now_ns());
    nap_ns(10 * ns_per_ms);  // So that the engine most likely works on each band before the next row comes.
  }
  rig->check(rig->recorder.next(), frames);
}

TEST_CASE("raw frames that are cut short or passed over end as images do") {
  if (!has_engine()) return;
  Random random(5);
  Sensor sensor = grid_sensor(4, 4);
  sensor.readout = eight_amplifiers(sensor, 2);
  const System system = make_system({sensor}, {4});
  const auto rig = make_rig(system, random_parameters(system, random));
  Frames frames;
  for (std::uint32_t number = 0; number < 20; ++number) rig->write(number, frames = random_frames(system, random));
  rig->start();
  for (std::uint32_t counted = 0; counted < 19;) {
    const Result& skipped = rig->recorder.next();
    REQUIRE(skipped.outcome() == "skipped");
    counted += skipped.record.count;
  }
  rig->check(rig->recorder.next(), frames);
  rig->write(0, 20, frames[0], sensor.raw_rows() - 1);
  rig->write(22, frames = random_frames(system, random));
  CHECK(rig->recorder.next().outcome() == "incomplete");
  CHECK(rig->recorder.next().outcome() == "absent");
  rig->check(rig->recorder.next(), frames);
}

}  // namespace
}  // namespace tau0::testing
