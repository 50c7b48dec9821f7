// Every engine keeps the limits that real mirrors have, and does what the guards ask of a frame.
#include "rtc/model/limits.hpp"

#include <cmath>
#include <numeric>

#include "tests/contract/diagonal_loop.hpp"

namespace tau0::testing {
namespace {

/// Of a mirror whose actuators fill a grid row by row.
std::vector<float> grid_neighbours(std::size_t count, std::size_t width) {
  std::vector<float> neighbours(neighbour_sides * count);
  for (std::size_t a = 0; a < count; ++a) {
    const std::array beside{a % width > 0 ? a - 1 : a, (a + 1) % width > 0 ? a + 1 : a, a - width, a + width};
    for (std::size_t side = 0; side < beside.size(); ++side)
      neighbours[side * count + a] = static_cast<float>(beside.at(side) < count ? beside.at(side) : a);
  }
  return neighbours;
}

void act(Rig& rig, int bits) {
  HostMemory::store_release(rig.words().guard, GuardWord{{static_cast<std::uint8_t>(bits)}}.pack());
}

TEST_CASE("a range may be one-sided and each actuator's own, and winds nothing up; worked out by hand") {
  if (!has_engine()) return;
  Diagonal loop({2});
  loop.parameters.laws[0].range = {0, -3, 1, 2};
  loop.start();
  for (int frame = 0; frame < 5; ++frame) CHECK(loop.step({50, -50}).command == std::vector{0.0F, 2.0F});
  CHECK(loop.step({-1, 1}).command == std::vector{0.5F, 1.5F});
  CHECK(loop.step({-50, 50}).command == std::vector{1.0F, -3.0F});
}

TEST_CASE("neighbours and the total stroke each share the room that is left, worked out by hand") {
  if (!has_engine()) return;
  Diagonal loop({3, 2});
  loop.parameters.limit.assign(5, 8);
  loop.parameters.laws[0].neighbours = grid_neighbours(3, 3);
  loop.parameters.laws[0].max_difference = 2;
  loop.parameters.laws[1].max_stroke = 4;
  loop.start();
  const auto gives = [&](const std::vector<float>& slopes, const std::vector<double>& expected) {
    return worst_error(loop.step(slopes).command, expected) < 1e-4;
  };
  CHECK(gives({-50, 0, 0, -50, 0}, {1, 0, 0, 2, 0}));
  CHECK(gives({-50, 0, 0, -50, 0}, {1.5, 0, 0, 3, 0}));
  for (int frame = 0; frame < 20; ++frame) static_cast<void>(loop.step({-50, 0, 0, -50, 0}));
  CHECK(gives({-50, 0, 0, -50, 50}, {2, 0, 0, 4, 0}));
  CHECK(gives({1, 0, 0, 1, 0}, {1.5, 0, 0, 3.5, 0}));  // Nothing was wound up.
}

TEST_CASE("a disabled actuator walks to its flat and a slaved one follows, and piston and offloads leave both alone") {
  if (!has_engine()) return;
  Diagonal loop({4, 1});
  loop.system.mirrors[0].removes_piston = true;
  loop.system.mirrors[1].offloaded_mirror = 0;
  loop.parameters.limit.assign(5, 10);
  loop.parameters.laws[0].neighbours = grid_neighbours(4, 4);
  loop.parameters.laws[1].offload = {0, 0, 0, 1};
  loop.parameters.laws[1].offload_gain = 0;
  loop.start();
  CHECK(loop.step({-6, 0, 0, 6, 0}).command == std::vector{3.0F, 0.0F, 0.0F, -3.0F, 0.0F});
  loop.parameters.laws[0].slaved = {0, 1, 0, 0};
  loop.parameters.laws[0].disabled = {0, 0, 0, 1};
  loop.parameters.laws[1].offload_gain = 0.5;
  loop.rig->stage(loop.parameters);
  CHECK(worst_error(loop.step({0, 0, 0, 0, 0}).command, std::vector{1.5, 1.0, -1.5, -2.0, 0.0}) < 1e-4);
  for (int frame = 0; frame < 3; ++frame) static_cast<void>(loop.step({0, 0, 0, 0, 0}));
  CHECK(worst_error(loop.step({0, 0, 0, 0, 0}).command, std::vector{1.5, 0.0, -1.5, 0.0, 0.0}) < 1e-4);
}

TEST_CASE("no command leaves any limit, whatever the slopes, the law and the mode") {
  if (!has_engine()) return;
  Diagonal loop({37, 20});
  loop.system.mirrors[0].removes_piston = true;
  Parameters& set = loop.parameters;
  set.limit.assign(57, 2);
  for (std::size_t m = 0; m < 2; ++m) {
    const std::size_t count = loop.system.mirrors[m].actuators;
    MirrorLaw& law = set.laws[m];
    law.range = scatter(loop.random, count, -2, -0.1F);
    std::ranges::copy(scatter(loop.random, count, 0.1F, 2), std::back_inserter(law.range));
    law.neighbours = grid_neighbours(count, 5);
    law.max_difference = 0.7;
    law.max_stroke = 0.25 * static_cast<double>(count);
    law.disabled = law.slaved = std::vector<float>(count);
  }
  loop.start();
  for (int frame = 0; frame < 40; ++frame) {
    if (frame % 8 == 7) {
      set.mode = frame == 23 ? LoopMode::open : LoopMode::closed;
      set.laws[0].disabled[pick(loop.random, 0, 36)] = set.laws[1].slaved[pick(loop.random, 0, 19)] = 1;
      loop.rig->stage(set);
    }
    const std::vector<float>& command = loop.step(scatter(loop.random, 57, -1, 1)).command;
    const ActuatorLimits limits(loop.system, set);
    for (std::size_t a = 0; a < command.size(); ++a)
      CHECK((command[a] >= limits.low[a] && command[a] <= limits.high[a]));
    for (std::size_t m = 0; m < 2; ++m)
      CHECK(coupled_excess(set.laws[m], loop.system.part_of(m, std::span(command))).value_or("") == "");
  }
}

TEST_CASE("the guards' walk, cut and mute, worked out by hand") {
  if (!has_engine()) return;
  Diagonal loop({1});
  loop.system.max_disturbance_rows = 1;
  loop.parameters.disturbance = {std::make_shared<const std::vector<float>>(1, 1.0F), 0, 100};
  loop.parameters.gain = 7;
  loop.start();
  act(*loop.rig, GuardAction::full_cut * GuardAction::cut_unit);
  CHECK(loop.step({-8}).command[0] == 1);
  act(*loop.rig, 5 * GuardAction::cut_unit + GuardAction::mutes);
  CHECK(loop.step({-8}).command[0] == doctest::Approx(16));
  act(*loop.rig, GuardAction::walks);
  CHECK(loop.step({-8}).command[0] == doctest::Approx(26));
}

TEST_CASE("a disturbance is mute once the frame numbers start anew, until another is set") {
  if (!has_engine()) return;
  Diagonal loop({1});
  loop.system.max_disturbance_rows = 1;
  loop.parameters.disturbance = {std::make_shared<const std::vector<float>>(1, 1.0F), 0, 100};
  loop.start();
  for (int frame = 0; frame < 3; ++frame) CHECK(loop.step({0}).command[0] == 1);
  loop.rig->writer(0) = FrameWriter(loop.rig->ring(0), loop.system.rate_hz);
  loop.rig->next_number = 0;
  CHECK(loop.step({0}).command[0] == 0);
  loop.parameters.gain = 0.25;
  loop.rig->stage(loop.parameters);
  CHECK(loop.step({0}).command[0] == 0);
  loop.parameters.disturbance.first_frame = 1;
  loop.rig->stage(loop.parameters);
  CHECK(loop.step({0}).command[0] == 1);
}

TEST_CASE("windows at their floors are dark and marked, and too few lit ones or a hot pixel hold the frame; by hand") {
  if (!has_engine()) return;
  Random random(1);
  Sensor image{.type = SensorType::pixels, .pixel_type = PixelType::f32, .width = 11, .height = 1};
  for (std::int32_t x = 0; x < 11; ++x) image.subapertures.push_back({x, 0});
  const System system = make_system({grid_sensor(2, 1, 0, PixelType::f32), image}, {2});
  Parameters set = random_parameters(system, random);
  for (SensorCalibration& sensor : set.sensors) {
    std::ranges::fill(sensor.dark, 0.0F);
    std::ranges::fill(sensor.flat, 1.0F);
    sensor.threshold = sensor.min_flux = 0;
  }
  set.sensors[0].floors = {5, 5, 50, 0};
  set.sensors[0].least_light = 1;
  set.sensors[1].least_light = 40;
  set.sensors[1].light_cap = 10;
  const auto rig = make_rig(system, set);
  rig->start();
  const auto step = [&](std::vector<float> windows, std::vector<float> pixels) -> const Result& {
    pixels.resize(11, pixels.back());
    Frames frames{Frame(system.sensors[0].frame_bytes()), Frame(image.frame_bytes())};
    for (std::size_t i = 0; i < windows.size(); ++i) set_pixel(system.sensors[0], frames[0], i, windows[i]);
    for (std::size_t i = 0; i < pixels.size(); ++i) set_pixel(image, frames[1], i, pixels[i]);
    return rig->step(frames);
  };
  const Result& lit = step({6, 5, 49, 1}, {4});
  CHECK(lit.record.verdict.dark_windows == 2);
  for (const std::size_t slope : {1U, 2U, 5U, 6U})
    CHECK((lit.slopes.at(slope) == 0 && std::signbit(lit.slopes[slope])));
  CHECK(std::vector(lit.fluxes.begin(), lit.fluxes.begin() + 4) == std::vector<float>{6, 5, 49, 1});
  CHECK(lit.fluxes.back() == 4);
  CHECK(step({60000, 5, 49, 0}, {4}).record.verdict.sensor == 0);
  const Result& hot = step({6, 6, 51, 1}, {60000, 3});
  CHECK((hot.outcome() == "dark" && hot.record.verdict.sensor == 1));
}

}  // namespace
}  // namespace tau0::testing
