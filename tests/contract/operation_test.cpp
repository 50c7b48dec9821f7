// What an operator does to a running engine: ramps, steps, holds, disturbances and swaps.
#include <atomic>
#include <map>
#include <thread>

#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

using Values = std::vector<float>;

/// One slope, one actuator and a matrix of 1, so that the commands can be worked out by hand.
struct UnitLoop {
  UnitLoop() {
    system.max_disturbance_rows = 4;
    auto matrix = std::make_shared<Matrix>(1, 1);
    matrix->stored()[0] = 1;
    parameters = {{.gain = 1}, {{{}, {0}, {1}, {0}}}, matrix, nullptr, {8}, {0}, LoopMode::open};
    rig = make_rig(system, parameters);
    rig->start();
  }

  void enter(LoopMode mode) {
    parameters.mode = mode;
    rig->stage(parameters);
  }

  /// Of the frames that are sent.
  Values commands_for(const Values& slopes) {
    Values commands;
    for (const float slope : slopes) {
      Frames frames{Frame(4)};
      set_pixel(system.sensors[0], frames[0], 0, slope);
      if (const Result& result = rig->step(frames); result.outcome() == "sent") commands.push_back(result.command[0]);
    }
    return commands;
  }

  System system = make_system({slopes_sensor(1)}, {1});
  Parameters parameters;
  std::unique_ptr<Rig> rig;
};

TEST_CASE("the gain ramps up over the commands after each closing") {
  if (!has_engine()) return;
  UnitLoop loop;
  loop.parameters.ramp_frames = 4;
  loop.parameters.leak = 1;
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({-1, NAN, -1}) == Values{0.25, 0.5});
  loop.parameters.gain = 2;
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({-1, -1, -1}) == Values{1.5, 2, 2});
  loop.enter(LoopMode::open);
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({-1}) == Values{0.5});
}

TEST_CASE("no command moves by more than the step: closed, opening, or on a new offset") {
  if (!has_engine()) return;
  UnitLoop loop;
  loop.parameters.max_step = {1};
  loop.enter(LoopMode::closed);
  Values commands = loop.commands_for({-100, -100, -100, 0});
  loop.enter(LoopMode::open);
  for (const float command : loop.commands_for({0, 0, 0, 0})) commands.push_back(command);
  loop.parameters.user_offset = {-1.5};
  loop.enter(LoopMode::open);
  for (const float command : loop.commands_for({0, 0})) commands.push_back(command);

  CHECK(worst_error(commands, std::vector<double>{1, 2, 3, 3, 2, 1, 0, 0, -1, -1.5}) < 1e-6);
  CHECK(commands.back() == -1.5);
  double last = 0;
  for (const double command : commands) CHECK(std::abs(command - std::exchange(last, command)) <= 1);
}

TEST_CASE("a hold freezes the state, and the other channels still act") {
  if (!has_engine()) return;
  UnitLoop loop;
  loop.parameters.leak = 0.5;
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({-2}) == Values{2});
  loop.enter(LoopMode::hold);
  CHECK(loop.commands_for({-5, 3}) == Values{2, 2});
  loop.parameters.user_offset = {7};
  loop.enter(LoopMode::hold);
  CHECK(loop.commands_for({1}) == Values{8});
  loop.parameters.user_offset = {0.25};
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({0}) == Values{1.25});
}

TEST_CASE("a disturbance goes by frame numbers, across their wrap and across held frames") {
  if (!has_engine()) return;
  UnitLoop loop;
  loop.rig->next_number = UINT32_MAX - 2;
  loop.parameters.offset = {0.5};
  loop.parameters.disturbance = {std::make_shared<const Values>(Values{1, 2, 100}), UINT32_MAX - 1, 2};
  loop.enter(LoopMode::open);
  CHECK(loop.commands_for({0, 0, 0, 0}) == Values{0.5, 1.5, 2.5, 8});
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({NAN, -1}) == Values{3.5});
  loop.parameters.disturbance = {std::make_shared<const Values>(Values{-4}), loop.rig->next_number + 1, 1};
  loop.enter(LoopMode::closed);
  CHECK(loop.commands_for({0, 0, 0}) == Values{1.5, -2.5, 1.5});
}

TEST_CASE("a parked engine sends nothing, and goes on from the command that it is handed") {
  if (!has_engine()) return;
  UnitLoop loop;
  loop.parameters.max_step = {1};
  loop.enter(LoopMode::parked);
  loop.rig->write(loop.rig->next_number++, {Frame(4)});
  CHECK(loop.rig->recorder.next().outcome() == "parked");
  loop.parameters.resumption = {{1.5}};
  loop.enter(LoopMode::open);
  CHECK(worst_error(loop.commands_for({0, 0}), std::vector<double>{0.5, 0}) < 1e-5);
}

TEST_CASE("all channels together agree with the model on every sensor type") {
  if (!has_engine()) return;
  SmallLoop loop;
  const std::size_t actuators = loop.system.actuator_count();
  std::uniform_real_distribution<float> small(-0.1F, 0.1F);
  Values sequence(3 * actuators);
  for (float& value : sequence) value = small(loop.random);
  loop.parameters.user_offset.assign(sequence.begin(), sequence.begin() + static_cast<std::ptrdiff_t>(actuators));
  loop.parameters.max_step.assign(actuators, 0.125F);
  loop.parameters.ramp_frames = 3;
  loop.parameters.disturbance = {std::make_shared<const Values>(sequence), 1, 2};
  for (const LoopMode mode : {LoopMode::open, LoopMode::closed, LoopMode::hold, LoopMode::closed}) {
    loop.parameters.mode = mode;
    loop.rig->stage(loop.parameters);
    for (int frame = 0; frame < 2; ++frame) CHECK(loop.rig->step(loop.frames()).record.mode == mode);
  }
}

/// Fewer where a frame takes many times longer: under a sanitizer, which looks for the faults themselves, and where
/// each launch starts host threads.
std::uint64_t swap_count() {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  return 60;
#else
  const std::string engine = option("engine");
  return engine == "host-gpu-launch" || engine == "host-gpu-graph" ? 60 : 1001;
#endif
}

TEST_CASE("while sets are swapped, each command is that of the set whose version it carries") {
  if (!has_engine()) return;
  const std::uint64_t swaps = swap_count();
  Random random(5);
  const System system = make_system({grid_sensor(3, 4), slopes_sensor(5)}, {17, 3});
  std::array sets{random_parameters(system, random), random_parameters(system, random)};
  for (Parameters& set : sets) set.leak = 1;  // So a command depends on its own frame alone.
  const std::array pool{random_frames(system, random), random_frames(system, random), random_frames(system, random)};
  const auto rig = make_rig(system, sets[1]);
  rig->start();
  std::array<std::vector<Values>, 2> expected;  // By the version's parity, and the frame.
  for (const std::size_t parity : {0U, 1U}) {
    REQUIRE(rig->stage(sets.at(parity)) % 2 == parity);
    for (const Frames& frames : pool) expected.at(parity).push_back(rig->step(frames).command);
  }
  for (std::size_t i = 0; i < pool.size(); ++i) REQUIRE(expected[0][i] != expected[1][i]);

  std::map<std::uint64_t, std::uint32_t> first_frames;
  std::atomic<std::uint64_t> swapped{0};
  std::jthread swapper([&](const std::stop_token& stop) {
    for (Engine& engine = rig->engine(); swapped < swaps && !stop.stop_requested(); ++swapped) {
      const std::uint64_t version = engine.stage(sets.at((engine.version() + 1) % 2), 60 * ns_per_s);
      first_frames[version] = engine.first_frame().value_or(0);
      for (const std::size_t seen = rig->recorder.count(); rig->recorder.count() == seen && !stop.stop_requested();)
        std::this_thread::yield();
    }
  });
  std::map<std::uint64_t, std::uint32_t> first_seen;
  for (std::uint32_t number = rig->next_number; swapped < swaps; ++number) {
    const Frames& frames = pool.at(number % pool.size());
    rig->write(0, number, frames[0]);
    std::this_thread::yield();  // A swap may come between the sensors.
    rig->write(1, number, frames[1]);
    const Result& result = rig->recorder.next();
    REQUIRE(result.command == expected.at(result.record.version % 2).at(number % pool.size()));
    first_seen.emplace(result.record.version, number);
    if (number > 12 * swapped) nap_ns(20 * ns_per_ms);  // The recorder's room would run out on a loaded machine.
  }
  swapper.join();
  REQUIRE(first_frames.size() == swaps);
  std::size_t used = 0;
  for (const auto& [version, frame] : first_frames) {
    if (!first_seen.contains(version)) continue;
    CHECK(first_seen[version] == frame);
    ++used;
  }
  CHECK(used > swaps / 2);
}

}  // namespace
}  // namespace tau0::testing
