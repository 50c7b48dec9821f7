// What holds over every transport.
#include "rtc/base/error.hpp"
#include "tests/support/manual_clock.hpp"
#include "tests/support/peek.hpp"
#include "tests/transport/link_under_test.hpp"

namespace tau0::testing {
namespace {

/// An ImageStreamIO stream shows a frame only once it is whole.
bool has_partial_frames() {
  return !option("transport").starts_with("isio");
}

System one_camera() {
  return make_system({grid_sensor(4, 6)}, {9});
}

TEST_SUITE_BEGIN("contract");

TEST_CASE("the same frames give the same commands, across the wrap of the frame number") {
  if (!has_transport()) return;
  System system = make_system({grid_sensor(5, 7, 2), grid_sensor(3, 4, 1, PixelType::u8)}, {37, 1, 20});
  system.sensors[1].frame_offset = 1000;
  LinkedLoop loop(system);
  for (std::uint32_t number = UINT32_MAX - 9; number != 15; ++number) loop.step(number);
  CHECK(loop.controller->recorder.count() == 25);
}

TEST_CASE("the path is named where there is a choice") {
  if (!has_transport()) return;
  const LinkedLoop loop(one_camera());
  const std::string paths =
      loop.controller->transports.sources[0]->path() + loop.controller->transports.sinks[0]->path();
  const std::string name = option("transport");
  const bool has_packet_ring = name.starts_with("udp-gpu") || name.starts_with("gige-gpu");
  CHECK(paths.empty() == !(name.starts_with("rdma") || name.starts_with("doorbell") || has_packet_ring));
  CHECK(paths.starts_with("assembled by the GPU kernel; a socket") == has_packet_ring);
  CHECK((paths.find("kernel itself") != std::string::npos) ==
        (name.starts_with("doorbell-gpu") && !name.ends_with("-notified")));
  CHECK((paths.find("kernel notifies") != std::string::npos) ==
        (name.ends_with("-notified") || name.starts_with("rdma-gpu")));
  if (name.ends_with("-real")) return;
  CHECK((paths.find("into GPU memory") != std::string::npos) == name.starts_with("rdma-gpu"));
  CHECK((paths.find("flushes") != std::string::npos) == name.ends_with("-flush"));
}

TEST_CASE("a frame of one packet") {
  if (!has_transport()) return;
  LinkedLoop loop(make_system({grid_sensor(1, 2, 0, PixelType::u8)}, {1}));
  for (std::uint32_t number = 1; number < 20; ++number) loop.step(number);
}

TEST_CASE("rows reach the engine before their frame has ended") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  const Source& source = *loop.controller->transports.sources[0];
  const Frames frames = random_frames(loop.config.system, loop.random);
  loop.send(7, frames, frames[0].size() - 600);
  if (has_partial_frames() &&
      (source.ring().location() != RingLocation::gpu || !option("transport").ends_with("-real"))) {
    CHECK(eventually([&] { return rows_in(source, 7) == 12; }));
  }
  CHECK(loop.controller->recorder.count() == 0);
  loop.links.cameras[0]->advance(frames[0].size());
  loop.check(7, frames);
}

TEST_CASE("an incomplete frame is held, a missing one dropped, and neither moves the mirror") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  loop.step(1);
  loop.send(2, random_frames(loop.config.system, loop.random), 1);
  const Frames frames = random_frames(loop.config.system, loop.random);
  loop.send(4, frames);
  loop.check(4, frames);
  for (const char* outcome : {has_partial_frames() ? "incomplete" : "absent", "absent", "sent"})
    CHECK(loop.controller->recorder.next().outcome() == outcome);
}

TEST_CASE("a frame's arrival is never dated after its pixels were there") {
  if (!has_transport()) return;
  const std::int64_t start_ns = now_ns();
  LinkedLoop loop(one_camera());
  for (std::uint32_t number = 1; number < 5; ++number) {
    const Result& result = loop.step(number);
    CHECK(result.record.first_pixel_ns > start_ns);
    CHECK(result.record.first_pixel_ns <= result.record.last_pixel_ns + ns_per_ms);  // Socket stamps change clocks.
    CHECK(result.record.last_pixel_ns < result.delivery.handed_over_ns);
  }
}

TEST_CASE("a silent camera is noticed, and the loop goes on when it returns") {
  if (!has_transport()) return;
  ManualClock clock;
  LinkedLoop loop(one_camera(), clock);
  const SilenceWatch& watch = loop.controller->wiring->silences();
  clock.jump(ns_per_s);  // This is no silence, since the camera has not begun yet.
  for (std::uint32_t number = 1; number < 4; ++number) {
    loop.step(number);
    CHECK(watch.of(0).count == number - 1);
    CHECK(eventually([&] {
      clock.jump(ns_per_ms);
      return watch.of(0).count == number && watch.of(0).is_going_on;
    }));
  }
  CHECK(watch.of(0).longest_ns >= silent_periods * ns_per_ms);
}

TEST_CASE("the camera and the mirror restart") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  for (std::uint32_t number = 5000; number < 5004; ++number) loop.step(number);
  // The engine may still read this one as frames 1 to 3 come. In a slot of theirs, that would be the lap check's race.
  loop.send(5004, random_frames(loop.config.system, loop.random), 500);
  loop.open_far_ends();
  loop.wait_for_connections();
  // Datagrams have no connection, so it takes a run of numbers to tell a restart from a stray. These are cut short.
  for (std::uint32_t number = 1; number < 3; ++number)
    loop.send(number, random_frames(loop.config.system, loop.random), 1);
  for (std::uint32_t number = 3; number < 15; ++number) loop.step(number);
  loop.controller->engine->stop();
  CHECK(loop.controller->transports.sources[0]->final_header().restarts == 1);
}

TEST_CASE("the controller restarts") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  for (std::uint32_t number = 1; number < 12; ++number) loop.step(number);
  loop.controller.reset();
  REQUIRE(eventually([&] {
    loop.links.mirrors[0]->connect();
    return option("transport") == "multicast" || !loop.links.cameras[0]->connect();
  }));
  loop.send(12, random_frames(loop.config.system, loop.random));  // Into the void.
  loop.start_controller();
  loop.wait_for_connections();
  for (std::uint32_t number = 13; number < 25; ++number) loop.step(number);
}

// The last command of a run is the safe shape, and a mirror's driver may be held up just then.
TEST_CASE("a command outlasts the controller that sent it") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  loop.step(1);
  loop.send(2, random_frames(loop.config.system, loop.random));
  const std::vector<float> sent = loop.controller->recorder.next().command;
  loop.controller.reset();
  loop.links.mirrors[0]->connect();
  CHECK(loop.receive(2) == sent);
}

TEST_CASE("a camera of another size is named, and moves no mirror") {
  if (!has_transport()) return;
  LinkedLoop loop(one_camera());
  Config other = loop.config;
  other.system = make_system({grid_sensor(4, 5)}, {9});
  loop.links = {};
  loop.links = simulation::open_far_ends(other, 200);
  const Frame frame = random_frames(other.system, loop.random)[0];
  std::string said;
  std::uint32_t number = 0;
  CHECK(eventually([&] {
    said = input_error_of([&] {
      loop.links.cameras[0]->begin(++number, frame);
      loop.links.cameras[0]->advance(frame.size());
    });
    said += loop.controller->take_notices() + loop.controller->transports.sources[0]->alarm();
    return said.find("20 × 20") != std::string::npos || said.find("another size") != std::string::npos;
  }));
  CHECK_MESSAGE((said.find("width") != std::string::npos || said.find("same configuration") != std::string::npos),
                said);
  std::vector<float> command(9);
  CHECK_FALSE(loop.links.mirrors[0]->receive(command));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
