// Whether the frame sequencer tells equal numbers of different exposures from healthy frames, with scripted arrivals.
#include <algorithm>
#include <deque>
#include <functional>

#include "rtc/realtime/loop/frame_sequencer.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// Counts the reads of the rings.
struct CountedMemory : HostMemory {
  static std::uint64_t load_acquire(std::uint64_t& word) noexcept { return ++reads(), word; }
  static std::size_t& reads() noexcept {
    static std::size_t count = 0;
    return count;
  }
};

/// Cameras for 1 kHz, and an engine that takes no time.
class SkewedCameras {
 public:
  explicit SkewedCameras(std::size_t count = 2, double max_skew = System{}.max_skew, bool is_stamped = true) {
    const SkewLimit limit = SkewLimit::of(1000, max_skew);
    while (sources_.size() < count) {
      tracks_.push_back(
          {{sources_.emplace_back(grid_sensor(2, 2), 1000).ring(), 0, is_stamped, limit.period_ns, limit.max_skew_ns}});
    }
  }

  void send(std::size_t sensor, std::uint32_t number, std::int64_t start_us, std::int64_t readout_us = 10) {
    events_.push_back({start_us, sensor, number, false});
    events_.push_back({start_us + readout_us, sensor, number, true});
  }

  /// A character for each frame that came whole: "." if it is sent, and else the sensor that is said to lag.
  std::string run() {
    std::ranges::stable_sort(events_, {}, &Event::time_us);
    FrameSequencer<CountedMemory> sequencer(tracks_, ns_per_s);
    for (const Event& event : events_) {
      const std::int64_t time_ns = ns_per_s + event.time_us * ns_per_us;
      LocalSource& source = sources_[event.sensor];
      if (event.is_end) source.writer().publish(source.ring().frame_bytes(), time_ns);
      if (!event.is_end) REQUIRE(source.writer().begin(event.number, time_ns));
      while (end_frame(sequencer, time_ns)) is_in_hand_ = false;
    }
    return log_;
  }

  FrameWriter& writer(std::size_t sensor) { return sources_[sensor].writer(); }

  std::function<void()> poll = [] {};
  std::size_t reads_for_times = 0;

 private:
  struct Event {
    std::int64_t time_us;
    std::size_t sensor;
    std::uint32_t number;
    bool is_end;
  };

  bool end_frame(FrameSequencer<CountedMemory>& sequencer, std::int64_t time_ns) {
    if (!is_in_hand_) {
      const NextFrames next = sequencer.next(time_ns);
      if (next.count == 0) return false;
      if (is_dropped(next.verdict.outcome)) return sequencer.finish(next.count), true;
      is_in_hand_ = true;
    }
    const bool is_lost = sequencer.reason_to_give_up(time_ns).outcome != Outcome::sent;
    if (!is_lost && !sequencer.seen_whole()) return false;
    if (!is_lost) {
      FrameRecord record;
      CountedMemory::reads() = 0;
      sequencer.read_times(record, poll);
      reads_for_times = std::max(reads_for_times, CountedMemory::reads());
      const Verdict verdict = sequencer.check_lap();
      CHECK((verdict.outcome == Outcome::sent || (verdict.outcome == Outcome::held_missing && !verdict.late)));
      log_ += verdict.outcome == Outcome::sent ? "." : std::to_string(verdict.sensor);
    }
    sequencer.finish(1);
    return true;
  }

  std::deque<LocalSource> sources_;
  std::vector<SensorTrack<CountedMemory>> tracks_;
  std::vector<Event> events_;
  bool is_in_hand_ = false;
  std::string log_;
};

/// Of 20 exposures, whose numbers are lower by `offset` in one camera.
std::string log_of_three(std::size_t lagging, std::uint32_t offset, std::int64_t lead_us, std::int64_t readout_us) {
  SkewedCameras cameras(3);
  for (std::uint32_t exposure = 0; exposure < 20; ++exposure) {
    for (std::size_t s = 0; s < 3; ++s) {
      cameras.send(s, exposure - (s == lagging ? offset : 0), exposure * 1000L - (s == lagging ? lead_us : 0),
                   readout_us);
    }
  }
  return cameras.run();
}

TEST_SUITE_BEGIN("skew");

TEST_CASE("cameras that count differently never give a command, and the one with the lower numbers is named") {
  for (const std::uint32_t offset : {1U, 2U, 3U, 4U}) {
    for (const std::int64_t lead_us : {-200, -5, 0, 5, 200}) {
      for (const std::int64_t readout_us : {1, 900}) {
        for (const std::size_t lagging : {0U, 2U}) {
          INFO(offset, " ", lead_us, " ", readout_us);
          CHECK(log_of_three(lagging, offset, lead_us, readout_us) ==
                std::string(20 - offset, lagging == 0 ? '0' : '2'));
        }
      }
    }
  }
}

TEST_CASE("a frame that has arrived, but that its source has yet to take, shows the lag too") {
  SkewedCameras cameras;
  cameras.send(0, 5, 0);
  cameras.send(1, 5, 1003);
  cameras.poll = [&] { REQUIRE(cameras.writer(0).begin(6, ns_per_s + ns_per_ms)); };
  CHECK(cameras.run() == "1");
}

TEST_CASE("so too with a trigger that is slower than the rate") {
  SkewedCameras cameras;
  for (std::uint32_t exposure = 0; exposure < 6; ++exposure) {
    cameras.send(0, exposure + 1, exposure * 7000L);
    cameras.send(1, exposure, exposure * 7000L + 20);
  }
  CHECK(cameras.run() == "11111");
}

TEST_CASE(
    "a missed trigger holds frames at once, jitter lets none through, and the loop resumes when the numbers agree") {
  SkewedCameras cameras;
  for (std::uint32_t exposure = 0; exposure < 30; ++exposure) {
    cameras.send(0, exposure, exposure * 1000L + (exposure == 18 ? 800 : 0));
    if (exposure != 3) cameras.send(1, exposure - (exposure > 3 && exposure < 24 ? 1 : 0), exposure * 1000L - 50, 100);
  }
  CHECK(cameras.run() == "..." + std::string(20 + 3, '1') + "...");
}

TEST_CASE("a sender that is delayed between its cameras, however long and often, loses no frame") {
  for (const std::int64_t stall_us : {800, 1000, 1200, 2500, 50'000}) {
    for (const std::uint32_t every : {2U, 5U}) {
      SkewedCameras cameras;
      std::int64_t time_us = 0;
      for (std::uint32_t number = 0; number < 20; ++number) {
        cameras.send(0, number, time_us = std::max(time_us + 20, number * 1000L));
        cameras.send(1, number, time_us += number % every == 0 ? stall_us : 20);
      }
      INFO(stall_us, " ", every);
      CHECK(cameras.run() == std::string(20, '.'));
    }
  }
}

TEST_CASE("a script may feed the sensors one after another, slowly, or several frames at a time") {
  SkewedCameras slow;
  SkewedCameras batched;
  for (std::uint32_t number = 0; number < 12; ++number) {
    slow.send(0, number, number * 5000L);
    slow.send(1, number, number * 5000L + 4900);
    for (const std::uint32_t s : {0U, 1U}) batched.send(s, number, number / 3 * 5000L + s * 100L + number % 3 * 20L);
  }
  CHECK(slow.run() == std::string(12, '.'));
  CHECK(batched.run() == std::string(12, '.'));
}

TEST_CASE("a steady skew is allowed up to the limit, and readouts may overlap") {
  const auto log_of = [](std::int64_t skew_us, double max_skew) {
    SkewedCameras cameras(2, max_skew);
    for (std::uint32_t number = 0; number < 5; ++number) {
      for (const std::uint32_t s : {0U, 1U}) cameras.send(s, number, number * 1000L + s * skew_us, 950);
    }
    return cameras.run();
  };
  CHECK(log_of(700, 0.75) == ".....");
  CHECK(log_of(800, 0.75) == "11111");
  CHECK(log_of(2400, 2.5) == ".....");
  CHECK(log_of(3000, 0) == ".....");
}

TEST_CASE("without stamps, a camera that is two numbers behind is still seen") {
  for (const std::uint32_t offset : {0U, 2U, 4U}) {
    SkewedCameras cameras(2, 0.75, false);
    for (std::uint32_t exposure = 0; exposure < 10; ++exposure) {
      cameras.send(0, exposure + offset, exposure * 1000L, 950);
      cameras.send(1, exposure, exposure * 1000L + 300, 950);
    }
    CHECK(cameras.run() == std::string(10 - offset, offset == 0 ? '.' : '1'));
  }
}

TEST_CASE("healthy frames cost no reads of a ring beyond their own stamps") {
  for (const std::size_t count : {1U, 3U}) {
    SkewedCameras cameras(count);
    for (std::uint32_t number = 0; number < 4; ++number) {
      for (std::size_t s = 0; s < count; ++s) cameras.send(s, number, number * 1000L + (s == 1 ? 300 : 0));
    }
    CHECK(cameras.run() == "....");
    CHECK(cameras.reads_for_times == 2 * count);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
