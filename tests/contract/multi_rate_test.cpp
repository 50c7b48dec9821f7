// Every engine takes slow sensors as they come, filters them at their own rate, and goes on without optional ones.
#include <cmath>

#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/monitoring/loss_monitor.hpp"
#include "tests/contract/engine_under_test.hpp"

namespace tau0::testing {
namespace {

/// Each sensor has one slope, and an actuator of its own that is minus that slope in each frame.
struct RateLoop {
  explicit RateLoop(const std::vector<std::pair<std::uint32_t, bool>>& divisors_and_optional) {
    for (const auto& [divisor, is_optional] : divisors_and_optional) {
      system.sensors.push_back(slopes_sensor(1));
      system.sensors.back().rate_divisor = divisor;
      system.sensors.back().is_optional = is_optional;
    }
    system = make_system(system.sensors, {static_cast<std::uint32_t>(system.sensors.size())});
    Random random(1);
    parameters = random_parameters(system, random);
    auto matrix = std::make_shared<Matrix>(system.sensors.size(), system.sensors.size());
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      matrix->stored()[s * (system.sensors.size() + 1)] = 1;
      parameters.sensors[s].reference = {0};
      parameters.sensors[s].gain = 1;
      parameters.offset[s] = 0;
      parameters.limit[s] = 1000;
    }
    parameters.matrix = matrix;
    parameters.gain = parameters.leak = 1;
  }

  void start() { (rig = make_rig(system, parameters))->start(); }
  void send(std::size_t sensor, std::uint32_t number, float slope) const {
    Frame frame(sizeof slope);
    set_pixel(system.sensors[sensor], frame, 0, slope);
    rig->write(sensor, number, frame);
  }
  /// A frame of sensor 0.
  [[nodiscard]] const Result& step(float slope = 1) const {
    send(0, rig->next_number++, slope);
    return rig->recorder.next();
  }

  System system;
  Parameters parameters;
  std::unique_ptr<Rig> rig;
};

TEST_CASE("a slow sensor's newest whole frame counts until the next, whatever its number, and is never awaited") {
  if (!has_engine()) return;
  RateLoop loop({{1, false}, {3, false}});
  loop.start();
  CHECK(loop.step().outcome() == "missing");
  loop.send(1, 700, 5);
  for (int frame = 0; frame < 3; ++frame) {
    const Result& result = loop.step();
    CHECK(result.command == std::vector{-1.0F, -5.0F});
    CHECK(result.delivery.inputs.is_renewed(1) == (frame == 0));
  }
  loop.send(1, 701, 6);
  loop.send(1, 702, 7);
  REQUIRE(loop.rig->writer(1).begin(703 + loop.system.sensors[1].frame_offset, now_ns()));
  for (int frame = 0; frame < 6; ++frame) CHECK(loop.step().command == std::vector{-1.0F, -7.0F});
  const Result& stale = loop.step();
  CHECK(stale.outcome() == "missing");
  CHECK(int{stale.record.verdict.sensor} == 1);
  loop.send(1, 704, 8);
  CHECK(loop.step().command == std::vector{-1.0F, -8.0F});
}

TEST_CASE("a slow sensor's filter, worked out by hand, moves on once for each of its frames") {
  if (!has_engine()) return;
  RateLoop loop({{1, false}, {2, false}});
  loop.parameters.sensors[1].gain = 2;
  loop.parameters.sensors[1].numerator = {1, 2};
  loop.parameters.sensors[1].denominator = {1, -0.5F};
  loop.start();
  std::uint32_t number = 0;
  for (const auto& [slope, filtered] : {std::pair{4.0F, 4.0F}, {0.0F, 10.0F}, {1.0F, 6.0F}, {0.0F, 5.0F}}) {
    loop.send(1, number++, slope);
    if (number == 2) CHECK(loop.step(NAN).outcome() == "non_finite");
    for (std::uint32_t frame = 0; frame <= number % 2; ++frame) {
      const Result& result = loop.step();
      CHECK(result.command[1] == -2 * filtered);
      CHECK(result.slopes[1] == slope);
    }
  }
  for (const LoopMode mode : {LoopMode::open, LoopMode::closed}) {
    loop.parameters.mode = mode;
    loop.rig->stage(loop.parameters);
  }
  loop.send(1, number, 3);
  CHECK(loop.step().command[1] == -6);
}

TEST_CASE("silent optional sensors cost one frame, and are awaited again once they keep up") {
  if (!has_engine()) return;
  RateLoop loop({{1, false}, {1, true}, {1, true}, {2, true}});
  loop.start();
  const auto step_with_all = [&]() -> const Result& {
    loop.send(1, loop.rig->next_number, 2);
    loop.send(2, loop.rig->next_number, 3);
    return loop.step();
  };
  CHECK(step_with_all().command == std::vector{-1.0F, -2.0F, -3.0F, 0.0F});
  loop.send(0, loop.rig->next_number++, 1);
  const Result& lost = loop.step();
  CHECK(lost.outcome() == "missing");
  CHECK(int{lost.record.verdict.sensor} == 1);
  CHECK(loop.rig->recorder.next().command == std::vector{-1.0F, 0.0F, 0.0F, 0.0F});
  for (int frame = 0; frame < 30; ++frame) {
    const Result& result = loop.step();
    CHECK(are_lost(std::span(result.slopes).subspan(1)));
    CHECK_FALSE(result.record.verdict.late);
  }
  for (int frame = 0; frame < 17; ++frame) CHECK(step_with_all().command == std::vector{-1.0F, 0.0F, 0.0F, 0.0F});
  CHECK(step_with_all().command == std::vector{-1.0F, -2.0F, -3.0F, 0.0F});
  loop.send(1, loop.rig->next_number, NAN);
  loop.send(2, loop.rig->next_number, 3);
  CHECK(loop.step().command == std::vector{-1.0F, 0.0F, -3.0F, 0.0F});
}

TEST_CASE("a frame is held if every full-rate sensor is lost") {
  if (!has_engine()) return;
  RateLoop loop({{1, true}, {2, false}});
  loop.start();
  loop.send(1, 0, 1);
  const Result& result = loop.step(NAN);
  CHECK(result.outcome() == "dark");
  CHECK(int{result.record.verdict.sensor} == 0);
}

System multi_rate_system(Random& random, Precision precision, bool is_modal, bool has_optional_at_full_rate) {
  std::vector<Sensor> sensors{grid_sensor(9, 4)};
  for (const SensorType type : {SensorType::shack_hartmann, SensorType::pyramid, SensorType::slopes}) {
    for (const std::uint32_t divisor : {1U, pick(random, 2, 4)}) {
      Sensor& sensor = sensors.emplace_back(random_sensor(random, type, PixelType::f32));
      sensor.rate_divisor = divisor;
      sensor.is_optional = divisor > 1 ? pick(random, 0, 2) > 0 : has_optional_at_full_rate;
    }
  }
  System system = make_system(sensors, {37, 2}, precision);
  system.modes = is_modal ? 20 : 0;
  return system;
}

/// The slow ones first. Some optional ones are dark.
void write_due_frames(Rig& rig, std::uint32_t frame, Frames& frames, Random& random) {
  const System& system = rig.system;
  const Frames next = random_frames(system, random);
  for (std::size_t s = 0; s < frames.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    if (frame % sensor.rate_divisor != 0) continue;
    frames[s] = sensor.is_optional && pick(random, 0, 4) == 0 ? Frame(next[s].size()) : next[s];
    if (sensor.is_slow()) rig.write(s, frame / sensor.rate_divisor, frames[s]);
  }
  for (std::size_t s = 0; s < frames.size(); ++s) {
    if (!system.sensors[s].is_slow()) rig.write(s, frame, frames[s]);
  }
}

TEST_CASE("several rates, gains, filters, dark stars and the guard's cuts agree with the reference") {
  if (!has_engine()) return;
  for (unsigned seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Precision precision = seed % 3 == 2 && can_compress() ? Precision::compressed : Precision::f32;
    const System system = multi_rate_system(random, precision, seed % 2 == 1, seed != 3);
    Parameters parameters = random_parameters(system, random);
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      SensorCalibration& own = parameters.sensors[s];
      own.gain = scatter(random, 1, 0.2F, 1.5F)[0];
      if (!system.sensors[s].has_filter()) continue;
      own.numerator = scatter(random, pick(random, 1, history_depth + 1), -1, 1);
      own.denominator = {1, -0.6F, 0.2F};
    }
    const auto rig = make_rig(system, parameters);
    rig->start();
    Frames frames(system.sensors.size());
    for (std::uint32_t frame = 0; frame < 14; ++frame) {
      SensorNibbles cuts;
      for (std::size_t s = 0; s < frames.size(); ++s)
        cuts.set(s, pick(random, 0, 1) * pick(random, 0, SensorInputs::full_cut));
      HostMemory::store_release(rig->words().sensor_cuts.words[0], cuts.words[0]);
      write_due_frames(*rig, frame, frames, random);
      const Result& result = rig->recorder.next();
      CHECK(result.delivery.inputs.cuts.words == cuts.words);
      rig->check(result, frames);
    }
  }
}

}  // namespace
}  // namespace tau0::testing
