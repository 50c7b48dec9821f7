// No engine sends a command that is not finite or is past its limit, and a bad frame leaves the state alone. Each
// `step` is checked against the model, so a good frame after a bad one shows the state.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

TEST_CASE("a pixel in use that is not finite holds the frame") {
  if (!has_engine()) return;
  SmallLoop loop;
  loop.rig->step(loop.frames());
  for (std::size_t s = 0; s < 4; ++s) {
    for (const float value : {not_a_number, infinity, -infinity}) {
      Frames frames = loop.frames();
      set_pixel(loop.system.sensors[s], frames[s], 3, value);
      const Result& result = loop.rig->step(frames);
      CHECK(result.outcome() == "non_finite");
      CHECK(std::size_t{result.record.verdict.sensor} == s);
    }
    CHECK(loop.rig->step(loop.frames()).outcome() == "sent");
  }
}

TEST_CASE("a pixel that is not in use may be anything") {
  if (!has_engine()) return;
  SmallLoop loop;
  Frames frames = loop.frames();
  for (std::size_t y = 0; y < 17; ++y) {  // The margin, which vectors of the next row's first window read too.
    for (const std::size_t x : {15U, 16U}) set_pixel(loop.system.sensors[0], frames[0], y * 17 + x, not_a_number);
  }
  for (const std::size_t s : {1U, 2U}) {
    for (const std::size_t pixel : {0U, 21U}) set_pixel(loop.system.sensors[s], frames[s], pixel, not_a_number);
  }
  CHECK(loop.rig->step(frames).outcome() == "sent");
}

TEST_CASE("finite input that overflows holds the frame") {
  if (!has_engine()) return;
  SmallLoop loop;
  loop.rig->step(loop.frames());
  Frames frames = loop.frames();
  Parameters wild = loop.parameters;
  SUBCASE("in the calibration, where the threshold would hide it") {
    wild.sensors[0].flat[3] = 1e30F;
    set_pixel(loop.system.sensors[0], frames[0], 3, -1e30F);
  }
  SUBCASE("in a window's flux") {
    for (std::size_t i = 0; i < 5; ++i) set_pixel(loop.system.sensors[0], frames[0], i, 1e38F);
  }
  SUBCASE("in one row of the multiply, where the clamp would hide it") {
    rescale_matrix(wild, [](std::size_t a, std::size_t /*i*/) { return a == 20 ? 1e20F : 1; });
    set_pixel(loop.system.sensors[3], frames[3], 0, 1e30F);
  }
  SUBCASE("in the gain") {
    wild.gain = 1e30;
    set_pixel(loop.system.sensors[3], frames[3], 0, 1e30F);
  }
  loop.rig->stage(wild);
  CHECK(loop.rig->step(frames).outcome() == "non_finite");
  loop.rig->stage(loop.parameters);
  CHECK(loop.rig->step(loop.frames()).outcome() == "sent");
}

TEST_CASE("a dark sensor holds the frame, but an open loop sends the base") {
  if (!has_engine()) return;
  SmallLoop loop;
  for (auto& sensor : loop.parameters.sensors) sensor.threshold = 0;
  for (const LoopMode mode : {LoopMode::closed, LoopMode::open}) {
    loop.parameters.mode = mode;
    loop.rig->stage(loop.parameters);
    for (std::size_t s = 0; s < 3; ++s) {
      Frames frames = loop.frames();
      std::fill(frames[s].begin(), frames[s].end(), std::byte{0});
      const Result& result = loop.rig->step(frames);
      CHECK(result.outcome() == (mode == LoopMode::open ? "sent" : "dark"));
      if (mode == LoopMode::open) CHECK(result.command == loop.parameters.offset);
    }
    CHECK(loop.rig->step(loop.frames()).outcome() == "sent");
  }
}

TEST_CASE("a window at min_flux is dark, and its slope is exactly zero") {
  if (!has_engine()) return;
  Random random(1);
  const System system = make_system({grid_sensor(2, 2)}, {3});
  Parameters parameters = random_parameters(system, random);
  parameters.sensors[0] = {{.min_flux = 10}, std::vector(16, 0.0F), std::vector(16, 1.0F), std::vector(8, 0.25F)};
  const auto rig = make_rig(system, parameters);
  rig->start();
  Frames frames{Frame(32)};
  set_pixel(system.sensors[0], frames[0], 0, 10);
  set_pixel(system.sensors[0], frames[0], 2, 11);
  const Result& result = rig->step(frames);
  CHECK(result.slopes == std::vector<float>{0, -0.75F, 0, 0, 0, -0.75F, 0, 0});
  CHECK(result.record.verdict.dark_windows == 3);
}

TEST_CASE("a saturated mirror stays at its limit and does not wind up") {
  if (!has_engine()) return;
  const System system = make_system({slopes_sensor(1)}, {1});
  auto matrix = std::make_shared<Matrix>(1, 1);
  matrix->stored()[0] = 1;
  const auto rig =
      make_rig(system, {{.gain = 1}, {{{}, {0}, {1}, {0}}}, matrix, nullptr, {1}, {0.5F}, LoopMode::closed});
  rig->start();
  Frames frames{Frame(4)};
  const auto command_for = [&](float slope) {
    set_pixel(system.sensors[0], frames[0], 0, slope);
    return rig->step(frames).command.at(0);
  };
  for (int frame = 0; frame < 4; ++frame) CHECK(command_for(-100) == 1);
  CHECK(command_for(0.25F) == 0.75F);
  CHECK(command_for(100) == -1);
}

TEST_CASE("a staged set takes effect whole on the next frame") {
  if (!has_engine()) return;
  SmallLoop loop;
  CHECK(loop.rig->step(loop.frames()).record.version == 1);
  for (std::uint64_t version = 2; version < 8; version += 3) {
    CHECK(loop.rig->stage(random_parameters(loop.system, loop.random)) == version);
    CHECK(loop.rig->step(loop.frames()).record.version == version);
    // Twice with no frame between, so that a bank is refilled after its first tile was fetched.
    loop.rig->stage(random_parameters(loop.system, loop.random));
    loop.rig->stage(random_parameters(loop.system, loop.random));
    CHECK(loop.rig->step(loop.frames()).record.version == version + 2);
  }
}

TEST_CASE("opening the loop zeroes the state, even with no frame while it is open") {
  if (!has_engine()) return;
  SmallLoop loop;
  const Frames frames = loop.frames();
  const Result& first = loop.rig->step(frames);
  CHECK(loop.rig->step(frames).command != first.command);
  loop.rig->step(frames);
  for (const LoopMode mode : {LoopMode::open, LoopMode::closed}) {
    loop.parameters.mode = mode;
    loop.rig->stage(loop.parameters);
  }
  CHECK(loop.rig->step(frames).command == first.command);
}

TEST_CASE("a bad set is refused, and the loop goes on with the old one") {
  if (!has_engine()) return;
  SmallLoop loop;
  const auto refusal = [&](const std::function<void(Parameters&)>& spoil) {
    Parameters bad = loop.parameters;
    spoil(bad);
    return input_error_of([&] { loop.rig->stage(bad); });
  };
  check_mentions(refusal([](Parameters& set) { set.gain = -1; }), {"gain"});
  check_mentions(refusal([](Parameters& set) { set.leak = not_a_number; }), {"leak"});
  check_mentions(refusal([](Parameters& set) { set.offset[20] = 4; }), {"offset"});
  check_mentions(refusal([](Parameters& set) { set.sensors[1].dark.pop_back(); }), {"sensors[1].dark", "263", "264"});
  check_mentions(refusal([](Parameters& set) { rescale_matrix(set, [](auto, auto) { return infinity; }); }),
                 {"matrix", "finite"});
  CHECK(loop.rig->step(loop.frames()).record.version == 1);
}

}  // namespace
}  // namespace tau0::testing
