#include "rtc/realtime/monitoring/telemetry.hpp"

#include <algorithm>
#include <thread>

#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

TEST_SUITE_BEGIN("telemetry");

TEST_CASE("a reader that is lapped never takes a torn entry for a whole one") {
  OverwritingRing ring(512 * ring_word_bytes, 2);
  const std::jthread writer([&](const std::stop_token& stop) {
    for (std::vector<std::uint64_t> words(512); !stop.stop_requested(); ring.publish()) {
      std::ranges::fill(words, ring.end());
      ring.begin();
      ring.put(std::as_bytes(std::span(words)));
    }
  });
  std::vector<std::uint64_t> words(512);
  for (int whole = 0, refused = 0; whole < 200 || refused < 200;) {
    const std::uint64_t serial = ring.end() - static_cast<std::uint64_t>(1 + (whole + refused) % 3);
    if (!ring.read(serial, std::as_writable_bytes(std::span(words)))) {
      ++refused;
      continue;
    }
    REQUIRE(std::ranges::count(words, serial) == 512);
    ++whole;
  }
}

TEST_CASE("pixels are kept as asked, and never those of a frame that overwrote them") {
  const System system = make_system({slopes_sensor(3)}, {1});
  LocalSource source(system.sensors[0], system.rate_hz);
  Telemetry telemetry(system, {}, 2, false);
  telemetry.attach(std::vector{SensorPort{source.ring(), 0, true}});
  const auto write = [&](std::uint32_t frame) { source.write(frame, Frame(12, static_cast<std::byte>(frame))); };
  const auto pixel_kept_for = [&](std::uint32_t frame) -> int {
    telemetry.publish({.frame = frame}, {}, {}, std::vector<float>(3), std::vector<float>(1));
    std::vector<std::byte> entry(telemetry.entries().entry_bytes());
    std::vector<std::byte> picture(telemetry.picture_bytes());
    REQUIRE(telemetry.entries().read(telemetry.entries().end() - 1, entry));
    if (!telemetry.read_picture(Telemetry::head_of(entry), picture)) return -1;
    return static_cast<int>(telemetry.pixels_of(picture, 0).back());
  };
  for (std::uint32_t frame = 1; frame <= 2 + frame_slots; ++frame) write(frame);
  CHECK(pixel_kept_for(2) == -1);
  CHECK(pixel_kept_for(3) == -1);
  CHECK(pixel_kept_for(4) == 4);
}

TEST_CASE("readers pause for no more than a quarter of what the ring holds") {
  System system = make_system({slopes_sensor(3)}, {1});
  system.rate_hz = 10'000;
  CHECK(Telemetry(system, {.seconds = 2}, 0, false).safe_pause_ns() == 500 * ns_per_ms);
  CHECK(Telemetry(system, {.seconds = 0.02}, 0, false).safe_pause_ns() == 5 * ns_per_ms);
  CHECK(Telemetry(system, {.seconds = 2, .max_mb = 0.0312}, 0, false).safe_pause_ns() <= 5 * ns_per_ms);
}

TEST_CASE("a reader gets only so many pixels as the loop has time to copy") {
  const auto refusal = [](std::uint32_t windows, std::uint32_t standing, std::uint32_t every) {
    Telemetry telemetry(make_system({grid_sensor(windows, 10)}, {1}), {.max_mb = 1}, standing, true);
    return input_error_of([&] { telemetry.ask_for_pixels(every); });
  };
  CHECK(refusal(24, 0, 1) == "no error");
  check_mentions(refusal(80, 0, 5), {"6 or more"});
  CHECK(refusal(80, 0, 6) == "no error");
  check_mentions(refusal(160, 0, 1000), {"too much of a period", "pixels_every"});
  CHECK(refusal(160, 500, 1000) == "no error");
}

TEST_CASE("an alarm that stands is written once, and again after it was cleared") {
  Journal journal;
  std::uint64_t read = 0;
  journal.raise("disk", "full");
  journal.raise("disk", "still full");
  CHECK(journal.read(read).size() == 1);
  CHECK(journal.alarms().at("disk").text == "full");
  CHECK(journal.clear("disk"));
  journal.raise("disk", "full again");
  CHECK(journal.read(read).at(0).line() == "alarm: full again");
  CHECK(utc_text(1'798'168'320'123'456'789) == "2026-12-25T03:12:00.123Z");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
