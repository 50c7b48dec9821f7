// Every engine has the control laws with history: IIR filters, pseudo open-loop control (POLC), piston removal and
// offloads.
#include <cmath>
#include <numeric>

#include "rtc/base/error.hpp"
#include "rtc/model/derived/derive.hpp"
#include "tests/contract/diagonal_loop.hpp"

namespace tau0::testing {
namespace {

TEST_CASE("a filter's impulse response, worked out by hand, which a held frame does not move on") {
  if (!has_engine()) return;
  Diagonal loop({1, 1});
  loop.parameters.laws[0] = {{}, {2, 0, 1}, {1, -0.5F, 0.25F}};
  loop.start();
  CHECK(loop.step({-4, -4}).command == std::vector{4.0F, 2.0F});
  CHECK(loop.step({NAN, 0}).outcome() == "non_finite");
  for (const float expected : {2.0F, 2.0F, 0.5F, -0.25F})
    CHECK(loop.step({0, 0}).command == std::vector{expected, 2.0F});
}

TEST_CASE("a filter that is set in a closed loop starts without a bump") {
  if (!has_engine()) return;
  Diagonal loop({1});
  loop.start();
  CHECK(loop.step({-6}).command[0] == 3);
  loop.parameters.laws[0] = {{}, {1, 5, 7}, {1, -1.5F, 0.75F, -0.25F}};
  loop.rig->stage(loop.parameters);
  for (int frame = 0; frame < 3; ++frame) CHECK(loop.step({0}).command[0] == 3);
}

TEST_CASE("a pseudo open loop with the right delay does not ring, at a gain that the integrator cannot take") {
  if (!has_engine()) return;
  Diagonal loop({1});
  loop.system.allows_polc = true;
  loop.parameters.gain = 1;
  loop.parameters.pseudo_open_loop = {.interaction = std::make_shared<const std::vector<float>>(1, 1),
                                      .delay_frames = 3};
  derive_arrays(loop.system, loop.parameters);
  loop.start();
  std::vector<float> mirror(3);
  for (std::size_t frame = 0; frame < 8; ++frame) {
    mirror.push_back(loop.step({2 + mirror[frame]}).command[0]);
    CHECK(mirror.back() == -2);
  }
}

TEST_CASE("an offload hands what a mirror holds to the second") {
  if (!has_engine()) return;
  Diagonal loop({2, 1});
  loop.system.mirrors[1].offloaded_mirror = 0;
  loop.parameters.laws[1] = {.offload = {-0.5F, 0.5F}};
  loop.parameters.laws[1].offload_gain = 0.25;
  loop.start();
  std::vector<float> command(3);
  for (int frame = 0; frame < 36; ++frame)  // A tilt of 4, which both mirrors can make.
    command = loop.step({-4 + command[0] - command[2], 4 + command[1] + command[2], 0}).command;
  CHECK(std::abs(command[2] + 4) < 0.01F);
  CHECK(std::abs(command[0]) + std::abs(command[1]) < 0.02F);
}

TEST_CASE("no command has piston, and what a limit adds goes with the next") {
  if (!has_engine()) return;
  Diagonal loop({1, 4});
  loop.system.mirrors[1].removes_piston = true;
  loop.parameters.limit.assign(5, 2);
  loop.start();
  CHECK(loop.step({2, 10, 10, 10, 14}).command == std::vector{-1.0F, 0.5F, 0.5F, 0.5F, -1.5F});
  CHECK(loop.step({0, 0, 0, 0, 4}).command == std::vector{-1.0F, 1.0F, 1.0F, 1.0F, -2.0F});
  CHECK(loop.step({0, 0, 0, 0, -4}).command == std::vector{-1.0F, 0.25F, 0.25F, 0.25F, -0.75F});
}

TEST_CASE("a filter that overflows holds the frame, and opening the loop clears it") {
  if (!has_engine()) return;
  Diagonal loop({1});
  loop.parameters.laws[0].numerator = {1, 1e30F};
  loop.start();
  CHECK(loop.step({1e20F}).command[0] == -100);
  CHECK(loop.step({0}).outcome() == "non_finite");
  for (const LoopMode mode : {LoopMode::open, LoopMode::closed}) {
    loop.parameters.mode = mode;
    loop.rig->stage(loop.parameters);
    CHECK(loop.step({0}).command[0] == 0);
  }
}

TEST_CASE("all the laws together, through ramps, steps, holds, swaps, resumptions and a restart") {
  if (!has_engine()) return;
  for (const Precision precision : {Precision::f32, Precision::f16}) {
    Random random(static_cast<unsigned>(precision));
    System system = make_system({grid_sensor(2, 3), random_sensor(random, SensorType::pyramid, PixelType::u16)},
                                {37, 2, 45}, precision);
    system.mirrors[0].removes_piston = system.mirrors[2].removes_piston = system.allows_polc = true;
    system.mirrors[1].offloaded_mirror = 2;
    Parameters set = random_parameters(system, random);
    set.ramp_frames = 3;
    set.max_step.assign(84, 0.3F);
    set.laws[0] = {
        {}, scatter(random, history_depth + 1, -0.3F, 0.3F), scatter(random, history_depth + 1, -0.1F, 0.1F)};
    set.laws[0].denominator[0] = 1;
    make_pseudo_open(set, random, 2.25);
    const auto rig = make_rig(system, set);
    const auto run = [&](int frames) {
      for (int frame = 0; frame < frames; ++frame) rig->step(random_frames(system, random));
    };
    const auto change = [&](auto& field, const auto& value) {
      field = value;
      rig->stage(set);
      run(2);
    };
    rig->start();
    run(10);
    change(set.pseudo_open_loop.delay_frames, double{history_depth});
    change(set.mode, LoopMode::hold);
    change(set.mode, LoopMode::closed);
    make_pseudo_open(set, random, 1);
    change(set.gain, 0.2);
    change(set.resumption, Resumption{set.offset, scatter(random, std::size_t{3} * 84, -0.2F, 0.2F), 1, true});
    change(set.resumption, Resumption{set.offset, scatter(random, 84, -0.2F, 0.2F)});
    set.resumption.reset();
    change(set.pseudo_open_loop, PseudoOpenLoop{});
    rig->restart();
    run(2);
    change(set.mode, LoopMode::open);
  }
}

TEST_CASE("a law that does not fit is refused, and changes nothing") {
  if (!has_engine()) return;
  Diagonal loop({2});
  loop.start();
  const auto refuses = [&](auto spoil) {
    Parameters set = loop.parameters;
    spoil(set);
    CHECK_THROWS_AS(loop.rig->engine().stage(set), InputError);
  };
  refuses([](Parameters& set) { set.laws[0].numerator = {}; });
  refuses([](Parameters& set) { set.laws[0].numerator = {1, NAN}; });
  refuses([](Parameters& set) { set.laws[0].denominator = {2, -2}; });
  refuses([](Parameters& set) { set.laws[0].denominator.resize(history_depth + 2); });
  refuses([](Parameters& set) { set.laws[0].offload = {1}; });
  refuses([](Parameters& set) { set.pseudo_open_loop.delay_frames = 0.5; });
  refuses([](Parameters& set) { set.pseudo_open_loop.product = std::make_shared<const std::vector<float>>(4, NAN); });
  CHECK(loop.step({2, 4}).command == std::vector{-1.0F, -2.0F});
}

}  // namespace
}  // namespace tau0::testing
