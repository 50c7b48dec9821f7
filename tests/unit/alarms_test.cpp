#include "rtc/base/clock.hpp"
#include "rtc/server/supervisor/silence_alarms.hpp"
#include "tests/support/manual_clock.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using Lines = std::vector<std::string>;

TEST_SUITE_BEGIN("alarms");

TEST_CASE("a silence begins after five periods, and only once a camera has been heard") {
  ManualClock clock;
  SilenceWatch watch({.sensors = {Sensor{}}, .rate_hz = 500}, clock);
  const auto check_after = [&](std::int64_t duration_ns, std::uint64_t activity) {
    clock.jump(duration_ns);
    watch.check(0, activity, clock.now_ns());
    return watch.of(0);
  };
  CHECK(check_after(ns_per_s, 0).count == 0);
  CHECK(check_after(0, 1).count == 0);
  CHECK(check_after(10 * ns_per_ms, 1).count == 0);
  CHECK(check_after(1, 1).is_going_on);
  const Silences ended = check_after(ns_per_ms, 2);
  CHECK_FALSE(ended.is_going_on);
  CHECK(ended.count == 1);
  CHECK(ended.latest_ns == 11 * ns_per_ms + 1);
}

TEST_CASE("a stuttering camera is told of once a second, and no silence is left out") {
  const System system = make_system({slopes_sensor(1)}, {1});
  SilenceAlarms alarms(system);
  const auto update = [&](const Silences& silences, std::int64_t time_ns) {
    Lines lines;
    for (const Event& event : alarms.update(0, silences, time_ns)) lines.push_back(event.line());
    return lines;
  };
  CHECK(update({}, 0).empty());
  CHECK(update({1, true}, 0) == Lines{"alarm: sensor \"wfs0\" fell silent: no frame for 5 periods (5 ms)"});
  CHECK(update({1, false, 7 * ns_per_ms}, 1) == Lines{"sensor \"wfs0\" is back after 7.0 ms"});
  CHECK(update({4, true}, 2).empty());
  check_mentions(update({4, true}, ns_per_s).at(0), {"fell silent 3 times"});
  CHECK(update({4, true}, 5 * ns_per_s).empty());
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
