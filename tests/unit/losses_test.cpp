// What a calibration that gets no frames of use gives as the cause.
#include "rtc/tools/calibration/remote_loop.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::calibration {
namespace {

/// Of 100 frames that were read, with so many more missed.
std::string cause_given(int refused, std::uint64_t missed) {
  FrameLosses losses;
  for (int index = 0; index < 100; ++index) {
    LoopFrame frame{.missed = index == 0 ? missed : 0};
    frame.head.count = 1;
    frame.head.outcome = Outcome::sent;
    if (index < refused) frame.head.flags = EntryHead::has_failed;
    losses.count_frame(frame);
  }
  try {
    losses.give_up(testing::make_system({testing::slopes_sensor(3)}, {1}), "something else");
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_SUITE("losses") {
  TEST_CASE("a calibration that falls behind the telemetry does not blame the loop") {
    CHECK(cause_given(0, 300) == "the telemetry is overwritten before it is read: 300 of 400 frames were missed");
    CHECK(cause_given(0, 5) == "something else");
    CHECK(cause_given(50, 300).starts_with("a mirror does not move"));
  }
}

}  // namespace
}  // namespace tau0::calibration
