// The frame loop, its sequencer and the ring's writer, on one thread with a scripted camera and clock.
#include "rtc/realtime/loop/frame_loop.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>
#include <utility>

#include "rtc/realtime/loop/host_processor.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr std::uint32_t height = 4;
constexpr std::int64_t timeout_ns = 100 * ns_per_ms;

/// Whenever the loop has nothing to do, the script's next step runs. The log has a word for each record: its frame,
/// outcome, count if above 1, and "!" if late.
class Scripted final : FrameObserver {
 public:
  explicit Scripted(std::size_t sensors) : system_(make_system(std::vector(sensors, grid_sensor(2, 2)), {1})) {
    for (std::uint32_t s = 0; s < sensors; ++s) sources_.emplace_back(system_.sensors[s], 1000);
    for (const std::uint32_t rows : {2U, height}) {
      for (std::uint32_t s = 0; s < sensors; ++s) bands_.push_back({.sensor = s, .rows = rows});
    }
  }

  void send(std::size_t sensor, std::uint32_t number, std::uint32_t rows = height) {
    FrameWriter& to = writer(sensor);
    if (to.is_on(number) || to.begin(number, time_ns)) to.publish(rows * system_.sensors[sensor].row_bytes(), time_ns);
  }
  void send_all(std::uint32_t first, std::uint32_t count = 1) {
    for (std::uint32_t i = 0; i < count; ++i) {
      for (std::size_t s = 0; s < sources_.size(); ++s) send(s, first + i);
    }
  }
  void reconnect(std::size_t sensor) { writer(sensor) = FrameWriter(sources_[sensor].ring(), 1000); }
  FrameWriter& writer(std::size_t sensor) { return sources_[sensor].writer(); }
  FrameRingHeader& header() { return sources_[0].ring().header(); }

  Scripted& then(std::function<void()> step) {
    steps_.push_back(std::move(step));
    return *this;
  }
  /// A step for each frame, from all sensors.
  Scripted& frames(std::initializer_list<std::uint32_t> numbers) {
    for (const std::uint32_t number : numbers) then([this, number] { send_all(number); });
    return *this;
  }

  std::string run() {
    std::vector<Source*> pointers;
    pointers.reserve(sources_.size());
    for (LocalSource& source : sources_) pointers.push_back(&source);
    Wiring wiring(system_, pointers, {}, *this);
    FrameProcessor processor(wiring, *this);
    FrameLoop(processor, processor.tracks(), {wiring.commands(), bands_, timeout_ns}).run();
    return fmt::format("{}", fmt::join(log_, " "));
  }

  std::int64_t time_ns = ns_per_s;
  std::function<void()> while_measuring;  ///< Each of these runs once.
  std::function<void()> while_multiplying;
  std::vector<std::uint32_t> bands_measured;  ///< How many at a time.
  FrameRecord last;

 private:
  struct FrameProcessor : HostProcessor {
    FrameProcessor(Wiring& wiring, Scripted& owner) : HostProcessor(wiring), script(owner) {}
    static void run_once(std::function<void()>& action) {
      if (action) std::exchange(action, {})();
    }
    [[nodiscard]] std::int64_t now_ns() const { return script.time_ns; }
    [[nodiscard]] bool must_stop() const { return is_over; }
    void idle() {
      is_over = script.steps_.empty();
      if (is_over) return;
      script.steps_.front()();
      script.steps_.pop_front();
    }
    void measure(std::uint32_t /*frame*/, std::uint32_t first, std::uint32_t end) {
      script.bands_measured.push_back(end - first);
      run_once(script.while_measuring);
    }
    void multiply(std::uint32_t /*first*/, std::uint32_t /*end*/) { run_once(script.while_multiplying); }
    static Verdict control(std::uint64_t /*entry*/) { return {}; }
    static void adopt(std::uint32_t /*bank*/, const LoopParameters& /*loop_parameters*/) {}
    static void begin(const FrameParameters& /*frame_parameters*/) {}
    static void write_slopes(std::uint64_t /*entry*/) {}
    static void abandon() {}
    static void update_history(HistoryUpdate /*how*/) {}

    Scripted& script;
    bool is_over = false;
  };

  void observe(const FrameRecord& record, const Delivery& /*delivery*/, std::span<const float> /*slopes*/,
               std::span<const float> /*command*/) noexcept override {
    last = record;
    log_.push_back(
        fmt::format("{}:{}{}{}", record.frame, outcome_names.at(static_cast<std::size_t>(record.verdict.outcome)),
                    record.count > 1 ? fmt::format("×{}", record.count) : "", record.verdict.late ? "!" : ""));
  }

  System system_;
  std::deque<LocalSource> sources_;
  std::vector<Band> bands_;
  std::deque<std::function<void()>> steps_;
  std::vector<std::string> log_;
};

TEST_SUITE_BEGIN("frame_loop");

TEST_CASE("any first number will do, and the numbers may wrap") {
  CHECK(Scripted(2).frames({UINT32_MAX - 1, UINT32_MAX, 0, 1}).run() ==
        "4294967294:sent 4294967295:sent 0:sent 1:sent");
}

TEST_CASE("each band is taken as it arrives, and a whole frame at once") {
  Scripted loop(1);
  loop.then([&] { loop.send(0, 0, 2); }).frames({0, 1});
  CHECK(loop.run() == "0:sent 1:sent");
  CHECK(loop.bands_measured == std::vector{1U, 1U, 2U});
}

TEST_CASE("a frame's times span all its sensors") {
  Scripted loop(2);
  loop.then([&] { loop.send(1, 0, 1); }).then([&] { loop.time_ns += 10; }).then([&] { loop.send(0, 0); });
  loop.then([&] { loop.time_ns += 5; }).then([&] { loop.send(1, 0); });
  CHECK(loop.run() == "0:sent");
  CHECK(loop.last.first_pixel_ns == ns_per_s);
  CHECK(loop.last.last_pixel_ns == ns_per_s + 15);
}

TEST_CASE("frames that never came are dropped, but not late") {
  CHECK(Scripted(1).frames({10, 13}).run() == "10:sent 11:absent 12:absent 13:sent");
  CHECK(Scripted(2).frames({10, 110}).run() ==
        "10:sent 11:absent×93 104:absent 105:absent 106:absent 107:absent 108:absent 109:absent 110:sent");
}

TEST_CASE("a stall tells the frames that came from those that did not") {
  Scripted loop(1);
  loop.frames({0}).then([&] {
    loop.send_all(1, 10);
    loop.send_all(21, 8);
    loop.send_all(30, 2);
  });
  CHECK(loop.run() ==
        "0:sent 1:skipped×14! 15:absent×10 25:skipped! 26:skipped! 27:skipped! 28:skipped! 29:absent 30:skipped! "
        "31:sent");
}

TEST_CASE("a frame that is begun while the loop first takes up a camera still counts as one that came") {
  Scripted loop(1);
  loop.while_measuring = [&] { --loop.header().begun; };
  loop.then([&] {
    loop.send_all(0);
    ++loop.header().begun;  // The first thing that a writer does for its next frame.
  });
  loop.then([&] { loop.send_all(1, 20); });
  CHECK(loop.run().starts_with("0:sent 1:skipped×13! 14:skipped!"));
}

TEST_CASE("a frame that is overwritten while it is read is never sent") {
  Scripted loop(1);
  loop.while_measuring = [&] { loop.send_all(1, frame_slots); };
  CHECK(loop.frames({0}).run().starts_with("0:lapped! 1:skipped!"));
}

TEST_CASE("a frame that is overwritten after it was read is still sent") {
  Scripted loop(1);
  loop.while_multiplying = [&] { loop.send_all(1, 20); };
  CHECK(loop.frames({0}).run().starts_with("0:sent 1:skipped×13!"));
}

TEST_CASE("an incomplete frame is given up for a newer one, or after the timeout") {
  Scripted loop(1);
  loop.then([&] { loop.send(0, 0, 3); }).frames({1});
  loop.then([&] { loop.send(0, 2, 3); }).then([&] { loop.time_ns += timeout_ns; }).frames({2});
  loop.then([&] { loop.send(0, 3, 3); }).then([&] { loop.time_ns += timeout_ns + 1; }).frames({3, 4});
  loop.then([&] { loop.send(0, 5, 3); }).frames({5 + frame_slots});  // Into the same slot.
  CHECK(loop.run().starts_with("0:incomplete 1:sent 2:sent 3:incomplete 4:sent 5:incomplete 6:absent"));
}

TEST_CASE("loss from socket overflow is late") {
  Scripted loop(1);
  loop.then([&] { loop.send(0, 0, 3); }).then([&] {
    loop.writer(0).mark_overrun(2);
    loop.send_all(2);
  });
  CHECK(loop.frames({4}).run() == "0:incomplete! 1:absent! 2:sent 3:absent 4:sent");
}

TEST_CASE("old numbers and lone far-off ones are ignored and counted") {
  Scripted loop(1);
  CHECK(loop.frames({10, 11, 8, 9, 10, 5'000'000, 12, 5'000'001, 13, 5'000'002, 14}).run() ==
        "10:sent 11:sent 12:sent 13:sent 14:sent");
  CHECK(loop.header().ignored == 6);
  CHECK(loop.header().restarts == 0);
}

TEST_CASE("a run of far-off numbers is a restart, not millions of drops") {
  Scripted loop(2);
  CHECK(loop.frames({500, 0, 1, 2, 3, 9'000'000, 9'000'001, 9'000'002}).run() ==
        "500:sent 0:absent 1:absent 2:sent 3:sent 9000000:absent 9000001:absent 9000002:sent");
  CHECK(loop.header().restarts == 2);
}

TEST_CASE("a jump that an outage explains is counted as dropped") {
  Scripted loop(1);
  loop.frames({0}).then([&] { loop.time_ns += 5 * ns_per_s; }).frames({5000, 5001, 5002});
  CHECK(loop.run().starts_with("0:sent 1:absent×4995 "));
}

TEST_CASE("a camera that reconnects may repeat its numbers") {
  Scripted loop(1);
  loop.frames({0, 1}).then([&] { loop.send(0, 2, 2); }).then([&] { loop.reconnect(0); }).frames({2, 3});
  loop.then([&] {  // And again, while the engine is behind.
    loop.send_all(4, 2);
    loop.reconnect(0);
    loop.send_all(0);
  });
  CHECK(loop.run() == "0:sent 1:sent 2:incomplete 2:sent 3:sent 4:skipped×2! 0:sent");
}

TEST_CASE("a dead camera gives held frames, not late ones, and the loop resumes when it returns") {
  Scripted loop(2);
  loop.frames({0});
  for (std::uint32_t number = 1; number <= 10; ++number) loop.then([&, number] { loop.send(0, number); });
  std::string expected = "0:sent";
  for (int number = 1; number <= 10; ++number) expected += fmt::format(" {}:missing", number);
  SUBCASE("as it was") {}
  SUBCASE("as a new process") {
    loop.then([&] { loop.reconnect(1); });
  }
  CHECK(loop.frames({11, 12}).run() == expected + " 11:sent 12:sent");
}

TEST_CASE("the count begins with the earliest frame of any sensor") {
  Scripted loop(2);
  loop.then([&] {
    loop.send(1, 7);
    loop.send_all(8);
  });
  CHECK(loop.run() == "7:missing 8:sent");
}

TEST_CASE("sensors whose numbers never match send nothing, and blame no delay") {
  Scripted loop(2);
  for (std::uint32_t number = 0; number < 9; ++number) {
    loop.then([&, number] {
      loop.send(0, number);
      loop.send(1, number + 1000);
    });
  }
  CHECK(loop.run() == "0:missing 1:missing 2:missing 3:missing 4:missing 5:missing 6:missing 7:missing 8:missing");
}

TEST_CASE("a sensor whose frames come after they were given up blames no delay") {
  Scripted loop(2);
  for (std::uint32_t number = 0; number < 100; ++number) {
    loop.then([&, number] { loop.send(0, number); }).then([&, number] { loop.send(1, number + 7); });
  }
  const std::string log = loop.run();
  check_mentions(log, {"99:missing"});
  CHECK(log.find('!') == std::string::npos);
}

TEST_CASE("cameras that restart a moment apart resume as soon as they agree") {
  Scripted loop(2);
  loop.frames({5000});
  for (std::uint32_t number = 0; number < 20; ++number) {
    loop.then([&, number] { loop.send(0, number); }).then([&, number] { loop.send(1, 5001 + number); });
  }
  const std::string log = loop.frames({20, 21, 22, 23}).run();
  INFO(log);
  CHECK(log.ends_with("22:sent 23:sent"));
  CHECK(log.find('!') == std::string::npos);
}

TEST_CASE("a stray that one sensor believed does not stall the loop") {
  Scripted loop(2);
  loop.frames({0}).then([&] { loop.send(1, 100); });
  const std::string log = loop.frames({1, 2, 3, 4, 5, 6}).run();
  INFO(log);
  CHECK(log.ends_with("5:sent 6:sent"));
}

TEST_CASE("after any disorder, sensors that agree are followed again") {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    Random random(seed);
    const std::uint32_t sensors = pick(random, 1, 3);
    Scripted loop(sensors);
    std::vector<std::uint32_t> numbers(sensors, 1000);
    for (int step = 0; step < 60; ++step) {
      const std::uint32_t s = pick(random, 0, sensors - 1);
      const std::uint32_t mishap = pick(random, 0, 24);
      if (mishap == 0) numbers[s] = pick(random, 0, 2000);
      if (mishap == 1) numbers[s] += pick(random, 0, 40) - 20;
      if (mishap == 2) loop.then([&loop, s] { loop.reconnect(s); });
      loop.then([&loop, s, mishap, number = ++numbers[s]] { loop.send(s, number, mishap == 3 ? 2 : height); });
    }
    const std::uint32_t first = pick(random, 0, 1) == 0 ? numbers[0] + 1 : pick(random, 0, 2000);
    for (std::uint32_t number = first; number < first + 40; ++number) {
      for (std::uint32_t s = 0; s < sensors; ++s) loop.then([&loop, s, number] { loop.send(s, number); });
    }
    const std::string log = loop.run();
    INFO("seed ", seed, ": ", log);
    REQUIRE(log.ends_with(fmt::format("{}:sent {}:sent", first + 38, first + 39)));
  }
}

TEST_CASE("a long jump is believed at once only if the silence explains it") {
  CHECK(Scripted(1).frames({0, 1000, 1}).run() == "0:sent 1:sent");
  Scripted loop(1);
  loop.frames({0}).then([&] { loop.time_ns += ns_per_s; });
  CHECK(loop.frames({1000}).run().ends_with("1000:sent"));
}

TEST_CASE("a jump that comes with socket overflow is never a restart") {
  Scripted loop(1);
  loop.frames({0});
  for (std::uint32_t number = 30'000; number < 30'003; ++number) {
    loop.then([&, number] {
      loop.writer(0).mark_overrun(number);
      loop.send_all(number);
    });
  }
  CHECK(loop.run().starts_with("0:sent 1:absent×29995! "));
}

TEST_CASE("a short run that is repeated after a silence is a restart") {
  Scripted loop(1);
  loop.frames({0, 1, 2, 3}).then([&] { loop.time_ns += ns_per_s; });
  CHECK(loop.frames({0, 1, 2, 3}).run().ends_with("3:sent 0:absent 1:absent 2:sent 3:sent"));
}

TEST_CASE("frames that one source gives late are not counted again after a restart") {
  const System system = make_system({slopes_sensor(2)}, {1});
  std::array cameras{LocalSource(system.sensors[0], 1000), LocalSource(system.sensors[0], 1000)};
  std::array<SensorTrack<HostMemory>, 2> tracks{{{{cameras[0].ring()}}, {{cameras[1].ring()}}}};
  FrameSequencer<HostMemory> sequencer(tracks, ns_per_s);
  const auto send = [&](std::size_t camera, std::uint32_t first, std::uint32_t end) {
    for (FrameWriter& writer = cameras.at(camera).writer(); first < end; ++first) {
      if (writer.begin(first, 1)) writer.publish(8, 1);
    }
  };
  std::uint32_t total = 0;
  const auto step = [&] {
    const std::uint32_t count = sequencer.next(1).count;
    if (count > 0) sequencer.finish(count);
    total += count;
    return count > 0;
  };
  for (const std::size_t camera : {0U, 1U}) send(camera, 0, 1);
  step();
  for (const std::size_t camera : {1U, 0U}) {
    send(camera, 1, 101);
    step();
  }
  for (const std::size_t camera : {0U, 1U}) send(camera, 5'000'000, 5'000'003);
  while (step()) continue;
  CHECK(total == 104);
}

TEST_CASE("frames that only one camera sent are counted though both then restart, a moment apart") {
  Scripted loop(2);
  const auto restart = [&](std::size_t sensor) {
    return [&loop, sensor] {
      loop.reconnect(sensor);
      loop.send(sensor, 7);
    };
  };
  loop.frames({100}).then([&] { loop.send(0, 101); }).then([&] { loop.send(0, 102); }).then(restart(0));
  for (std::uint32_t polls = 0; polls < HostProcessor::polls_per_check; ++polls) loop.then([] {});
  CHECK(loop.then(restart(1)).frames({8}).run().starts_with("100:sent 101:missing 102:skipped! 7:"));
}

TEST_CASE("restarts a moment apart count no frame that neither camera sent") {
  for (const std::uint32_t unseen : {1U, 20U}) {
    Scripted loop(2);
    loop.frames({100}).then([&] {
      loop.send_all(101, unseen);
      loop.reconnect(0);
      loop.send(0, 7);
    });
    loop.then([&] {
      loop.reconnect(1);
      loop.send(1, 7);
    });
    const std::string log = loop.frames({8}).run();
    CHECK_MESSAGE(log.find(fmt::format("{}:", 101 + unseen)) == std::string::npos, log);
    CHECK_MESSAGE(log.ends_with("8:sent"), log);
  }
}

TEST_CASE("when one camera restarts and the other falls silent, frames are still counted") {
  Scripted loop(2);
  loop.frames({100}).then([&] { loop.reconnect(0); }).then([&] { loop.time_ns += 2 * timeout_ns; });
  loop.then([&] { loop.send(0, 0); }).then([&] { loop.time_ns += 2 * timeout_ns; }).then([&] { loop.reconnect(1); });
  CHECK(loop.frames({1}).run() == "100:sent 0:missing 1:sent");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
