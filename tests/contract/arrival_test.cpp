// How frames arrive changes which are sent, and never what is sent.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "tests/contract/engine_under_test.hpp"

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

namespace tau0::testing {
namespace {

/// Overwriting a frame that is being read is a race by design, and the lap check is its cure.
template <class Action>
void lapping(Action action) {
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  action();
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
#else
  action();
#endif
}

/// A few bytes at a time, from the sensors in a random order, with pauses.
void trickle(Rig& rig, std::uint32_t number, Frames frames, Random& random) {
  for (std::size_t s = 0; s < frames.size(); ++s) frames[s] = raw_frame(rig.system.sensors[s], frames[s]);
  std::vector<std::size_t> done(frames.size());
  std::vector<std::size_t> unfinished(frames.size());
  std::iota(unfinished.begin(), unfinished.end(), 0);
  while (!unfinished.empty()) {
    const std::size_t s = unfinished[random() % unfinished.size()];
    FrameWriter& writer = rig.writer(s);
    if (done[s] == 0) REQUIRE(writer.begin(number + rig.system.sensors[s].frame_offset, now_ns()));
    const std::size_t size = std::min(1 + random() % (frames[s].size() / 4 + 1), frames[s].size() - done[s]);
    std::memcpy(&writer.pixels()[done[s]], &frames[s][done[s]], size);
    writer.publish(done[s] += size, now_ns());
    if (done[s] == frames[s].size()) std::erase(unfinished, s);
    if (random() % 2 == 0) nap_ns(3 * ns_per_ms);
  }
}

TEST_CASE("arrival timing changes no bit") {
  if (!has_engine()) return;
  for (unsigned seed = 100; seed < 108; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    System system = random_system(random, seed % 2 == 0 ? Precision::f32 : Precision::f16);
    if (seed >= 106) {
      Sensor& scrambled = system.sensors.emplace_back(grid_sensor(8, 3));
      scrambled.readout = eight_amplifiers(scrambled, 1);
      scrambled.background_pixels = {0, 99};
    }
    const Parameters parameters = random_parameters(system, random);
    const std::array<Frames, 2> frames{random_frames(system, random), random_frames(system, random)};
    auto rig = make_rig(system, parameters);
    rig->write(0, frames[0]);  // Before the start, so that it is certainly whole.
    rig->start();
    std::vector<Result> at_once{rig->recorder.next()};
    rig->check(at_once[0], frames[0]);
    rig->next_number = 1;
    at_once.push_back(rig->step(frames[1]));

    rig.reset();  // A GPU holds one persistent kernel at a time.
    rig = make_rig(system, parameters);
    rig->start();
    for (std::uint32_t number = 0; number < 2; ++number) {
      trickle(*rig, number, frames.at(number), random);
      const Result& result = rig->recorder.next();
      CHECK(result.slopes == at_once[number].slopes);
      CHECK(result.command == at_once[number].command);
    }
  }
}

TEST_CASE("an incomplete or missing frame is held, and leaves no trace in the next") {
  if (!has_engine()) return;
  SmallLoop loop;
  Rig& rig = *loop.rig;
  rig.step(loop.frames());
  std::uint32_t rows = 0;
  SUBCASE("cut in the middle") {
    rows = 11;
  }
  SUBCASE("cut below the last window") {
    rows = 16;
  }
  SUBCASE("missing") {}
  const Frames broken = loop.frames();
  if (rows > 0) rig.write(0, 1, broken[0], rows);
  for (std::size_t s = 1; s < 4; ++s) rig.write(s, 1, broken[s]);
  nap_ns(30 * ns_per_ms);  // So that the engine most likely has begun on it.

  const Frames next = loop.frames();
  rig.write(2, next);
  const Result& held = rig.recorder.next();
  CHECK(held.outcome() == (rows > 0 ? "incomplete" : "missing"));
  CHECK(held.record.frame == 1);
  CHECK(int{held.record.verdict.sensor} == 0);
  rig.check(rig.recorder.next(), next);
}

TEST_CASE("a frame that stops coming times out") {
  if (!has_engine()) return;
  Random random(1);
  System system = make_system({grid_sensor(3, 4)}, {4});
  system.frame_timeout = std::chrono::milliseconds(20);
  const auto rig = make_rig(system, random_parameters(system, random));
  rig->start();
  rig->write(0, 0, random_frames(system, random)[0], 5);
  CHECK(rig->recorder.next().outcome() == "incomplete");
}

TEST_CASE("an engine that is behind takes the newest whole frame, and counts the others as late") {
  if (!has_engine()) return;
  Random random(2);
  const System system = make_system({grid_sensor(3, 4), slopes_sensor(5)}, {4});
  const auto rig = make_rig(system, random_parameters(system, random));
  const std::uint32_t first = UINT32_MAX - 20;  // The numbers wrap on the way.
  Frames frames;
  for (std::uint32_t i = 0; i < 50; ++i) rig->write(first + i, frames = random_frames(system, random));
  rig->write(0, first + 50, random_frames(system, random)[0], 4);
  rig->start();
  for (std::uint32_t counted = 0; counted < 49;) {
    const Result& skipped = rig->recorder.next();
    REQUIRE(skipped.outcome() == "skipped");
    CHECK(skipped.record.verdict.late);
    CHECK(skipped.record.frame == first + counted);
    counted += skipped.record.count;
  }
  const Result& newest = rig->recorder.next();
  CHECK(newest.record.frame == first + 49);
  rig->check(newest, frames);
}

TEST_CASE("under a camera that never waits, every number is counted and no frame is a mixture") {
  if (!has_engine()) return;
  SmallLoop loop;
  loop.parameters.mode = LoopMode::reconstruct;  // Without a state, each result depends on its own frame alone.
  loop.rig->stage(loop.parameters);
  const std::array<Frames, 3> patterns{loop.frames(), loop.frames(), loop.frames()};
  constexpr std::uint32_t count = 4000;
  lapping([&] {
    for (std::uint32_t number = 0; number < count; ++number) {
      loop.rig->write(number, patterns.at(number % 3));
      if (number % 61 == 0) nap_ns(ns_per_ms);
    }
  });
  std::string last;
  for (std::uint32_t counted = 0; counted < count;) {
    const Result& result = loop.rig->recorder.next();
    REQUIRE(result.record.frame == counted);
    counted += result.record.count;
    last = result.outcome();
    if (last == "sent") loop.rig->check(result, patterns.at(result.record.frame % 3));
    CHECK(result.record.verdict.late == (last != "sent"));
  }
  CHECK(last == "sent");
}

TEST_CASE("a stalled sink loses frames, but no record and no command") {
  if (!has_engine()) return;
  SmallLoop loop;
  Rig& rig = *loop.rig;
  rig.recorder.is_blocked = true;
  std::vector<Frames> frames;
  for (std::uint32_t number = 0; number < frame_slots; ++number) {
    rig.write(number, frames.emplace_back(loop.frames()));
    nap_ns(30 * ns_per_ms);
  }
  rig.recorder.is_blocked = false;
  std::uint32_t sent = 0;
  for (std::uint32_t number = 0; number < frame_slots; ++number) {
    const Result& result = rig.recorder.next();
    REQUIRE(result.record.frame == number);
    if (result.outcome() == "skipped") continue;
    rig.check(result, frames[number]);
    ++sent;
  }
  CHECK(sent >= 1);
  CHECK(sent <= command_slots + 1);
}

TEST_CASE("the loop ends at its frame limit") {
  if (!has_engine()) return;
  Random random(3);
  const System system = make_system({slopes_sensor(5)}, {4});
  const auto rig = make_rig(system, random_parameters(system, random));
  rig->start(10);
  rig->step(random_frames(system, random));
  CHECK(rig->engine().is_running());
  rig->write(100, random_frames(system, random));
  const Result& gap = rig->recorder.next();
  CHECK(gap.outcome() == "absent");
  CHECK(gap.record.count == 9);
  CHECK(eventually([&] { return !rig->engine().is_running(); }));
  rig->engine().stop();
  CHECK(rig->recorder.count() == 2);
}

TEST_CASE("an engine starts again from a state of zero") {
  if (!has_engine()) return;
  SmallLoop loop;
  const Frames frames = loop.frames();
  const Result& first = loop.rig->step(frames);
  loop.rig->step(loop.frames());
  loop.rig->restart();
  CHECK(loop.rig->step(frames).command == first.command);
}

TEST_CASE("the loop stops in the middle of a frame") {
  if (!has_engine()) return;
  SmallLoop loop;
  loop.rig->write(0, 0, loop.frames()[0], 6);
  nap_ns(30 * ns_per_ms);
  loop.rig->engine().stop();
  CHECK_FALSE(loop.rig->engine().is_running());
  CHECK(loop.rig->recorder.count() == 0);
}

}  // namespace
}  // namespace tau0::testing
