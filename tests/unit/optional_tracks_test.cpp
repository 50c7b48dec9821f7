// What optional cameras that die, restart, lag or count wrongly cost the others, with scripted arrivals.
#include <algorithm>
#include <deque>
#include <functional>

#include "rtc/realtime/loop/frame_sequencer.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr std::uint32_t scripted_exposures = 400;

/// What a camera does for one exposure.
struct ScriptedFrame {
  std::uint32_t number = 0;
  std::int64_t delay_us = 0;
  std::int64_t readout_us = 300;
  bool is_sent = true;
};
using CameraScript = std::function<void(std::size_t sensor, std::uint32_t exposure, ScriptedFrame&)>;

struct ScriptResult {
  std::uint32_t commands = 0;
  std::uint32_t mixed = 0;  ///< Commands from different exposures.
  std::uint32_t late = 0;
  std::string last;  ///< The sensors of the last command.
};

/// Cameras for 1 kHz, of which the first `required` are not optional, and an engine that takes no time.
class OptionalCameras {
 public:
  OptionalCameras(std::size_t count, std::size_t required) {
    const SkewLimit limit = SkewLimit::of(1000, System{}.max_skew);
    while (sources_.size() < count) {
      const FrameRing ring = sources_.emplace_back(slopes_sensor(1), 1000).ring();
      tracks_.push_back({{ring, 0, true, limit.period_ns, limit.max_skew_ns, 1, tracks_.size() >= required}});
    }
  }

  ScriptResult run(const CameraScript& script) {
    FrameSequencer<HostMemory> sequencer(tracks_, 100 * ns_per_ms);
    for (const Event& event : events_of(script)) {
      const std::int64_t time_ns = ns_per_s + event.time_us * ns_per_us;
      FrameWriter& writer = sources_[event.sensor].writer();
      if (!event.is_end && writer.begin(event.number, time_ns))
        std::memcpy(writer.pixels().data(), &event.exposure, sizeof event.exposure);
      if (event.is_end && writer.current().number == event.number) writer.publish(sizeof(float), time_ns);
      while (end_frame(sequencer, time_ns)) is_in_hand_ = false;
    }
    return result_;
  }

 private:
  struct Event {
    std::int64_t time_us;
    std::size_t sensor;
    std::uint32_t exposure;
    std::uint32_t number;
    bool is_end;
  };

  [[nodiscard]] std::vector<Event> events_of(const CameraScript& script) const {
    std::vector<Event> events;
    for (std::uint32_t exposure = 0; exposure < scripted_exposures; ++exposure) {
      for (std::size_t s = 0; s < tracks_.size(); ++s) {
        ScriptedFrame frame{.number = 5000 + exposure, .delay_us = static_cast<std::int64_t>(s)};
        script(s, exposure, frame);
        const std::int64_t start_us = exposure * 1000L + frame.delay_us;
        if (!frame.is_sent) continue;
        events.push_back({start_us, s, exposure, frame.number, false});
        events.push_back({start_us + frame.readout_us, s, exposure, frame.number, true});
      }
    }
    std::ranges::stable_sort(events, {}, &Event::time_us);
    return events;
  }

  bool end_frame(FrameSequencer<HostMemory>& sequencer, std::int64_t time_ns) {
    NextFrames next{1};
    if (!is_in_hand_) next = sequencer.next(time_ns);
    if (next.count == 0) return false;
    is_in_hand_ = true;
    if (!is_dropped(next.verdict.outcome)) next.verdict = sequencer.reason_to_give_up(time_ns);
    if (next.verdict.outcome == Outcome::sent) {
      if (!sequencer.seen_whole()) return false;
      FrameRecord record;
      sequencer.read_times(record, [] {});
      next.verdict = sequencer.check_lap();
    }
    if (next.verdict.outcome == Outcome::sent) note_command(sequencer.frame());
    if (next.verdict.late) result_.late += next.count;
    sequencer.finish(next.count);
    return true;
  }

  void note_command(std::uint32_t frame) {
    std::vector<std::uint32_t> exposures;
    result_.last.clear();
    for (std::size_t s = 0; s < tracks_.size(); ++s) {
      if (!tracks_[s].is_awaited) continue;
      std::memcpy(&exposures.emplace_back(), tracks_[s].port.ring.pixels(frame), sizeof(std::uint32_t));
      result_.last += std::to_string(s);
    }
    ++result_.commands;
    if (std::ranges::min(exposures) != std::ranges::max(exposures)) ++result_.mixed;
  }

  std::deque<LocalSource> sources_;
  std::vector<SensorTrack<HostMemory>> tracks_;
  bool is_in_hand_ = false;
  ScriptResult result_;
};

/// With four cameras, once all optional and once with the first required.
void check_script(const CameraScript& script, const std::string& last, std::uint32_t most_lost,
                  std::uint32_t most_mixed = 0) {
  for (const std::size_t required : {0U, 1U}) {
    CAPTURE(required);
    const ScriptResult result = OptionalCameras(4, required).run(script);
    CHECK(result.last == last);
    CHECK(scripted_exposures - result.commands <= most_lost);
    CHECK(result.mixed <= most_mixed);
    CHECK(result.late == 0);
  }
}

TEST_SUITE_BEGIN("optional tracks");

TEST_CASE("optional cameras that stop cost one frame, and are taken back") {
  for (const std::int64_t readout_us : {50, 300, 990}) {
    CAPTURE(readout_us);
    const auto stop = [=](std::uint32_t first, std::uint32_t end) {
      return [=](std::size_t sensor, std::uint32_t exposure, ScriptedFrame& frame) {
        frame.readout_us = readout_us;
        frame.delay_us *= 30;
        frame.is_sent = sensor < 2 || exposure < first || exposure >= end;
      };
    };
    check_script(stop(0, scripted_exposures), "01", 1);
    check_script(stop(0, 100), "0123", 1);
    check_script(stop(50, 51), "0123", 1);
    check_script(stop(50, 250), "0123", 1);
  }
}

TEST_CASE("an optional camera with wrong numbers is left out, and the others go on") {
  for (const std::int32_t error : {-5000, -3, -1, 1, 2, 7, 100, 100'000}) {
    for (const std::uint32_t first : {0U, 50U}) {
      CAPTURE(error);
      CAPTURE(first);
      const auto script = [=](std::size_t sensor, std::uint32_t exposure, ScriptedFrame& frame) {
        if (sensor == 2 && exposure >= first) frame.number += static_cast<std::uint32_t>(error);
        if (sensor == 2) frame.delay_us = -5;
      };
      check_script(script, "013", 6);
    }
  }
}

TEST_CASE("an optional camera that is most of a period late is left out for good") {
  const auto script = [](std::size_t sensor, std::uint32_t /*exposure*/, ScriptedFrame& frame) {
    frame.readout_us = 50;
    if (sensor == 3) frame.delay_us = 850;
  };
  check_script(script, "012", 1);
}

TEST_CASE("a camera with wrong numbers does not keep the lead that it took while the others paused") {
  const auto script = [](std::size_t sensor, std::uint32_t exposure, ScriptedFrame& frame) {
    if (sensor == 2 && exposure >= 20) frame.number -= 3000;
    frame.is_sent = sensor == 2 || exposure < 50 || exposure >= 200;
  };
  check_script(script, "013", 160);
}

TEST_CASE("the last camera that sends leads, though it had been left out") {
  const auto script = [](std::size_t sensor, std::uint32_t exposure, ScriptedFrame& frame) {
    frame.is_sent = (sensor == 1) == (exposure >= 100);
  };
  const ScriptResult result = OptionalCameras(2, 0).run(script);
  CHECK(result.last == "1");
  CHECK(result.commands > 280);
  CHECK(result.late == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
