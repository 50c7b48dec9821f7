// The guards and the way to the safe shape, as the mirror sees them, on the CPU engine and the host-run kernel. Time
// passes only when a test says so.
#include "rtc/server/supervisor/supervisor.hpp"

#include <cmath>
#include <future>

#include "kernels/cpu/cpu_engine.hpp"
#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "sim/ack_client.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/manual_clock.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr float limit = 1;
constexpr float step = 0.3F;
constexpr float safe_shape = -0.5F;

struct WatchedMirror final : Sink {
  explicit WatchedMirror(const Clock& its_clock) : clock(its_clock) {}
  bool send(std::uint32_t /*frame*/, std::span<const float> command) noexcept override {
    if (refusals > 0) return --refusals, false;
    const std::scoped_lock lock(mutex);
    commands.push_back(command[0]);
    times_ns.push_back(clock.now_ns());
    return true;
  }
  float last() {
    const std::scoped_lock lock(mutex);
    return commands.empty() ? NAN : commands.back();
  }

  const Clock& clock;
  std::atomic<int> refusals{0};
  std::mutex mutex;
  std::vector<float> commands;
  std::vector<std::int64_t> times_ns;
};

/// It can make the real-time thread hang.
struct Camera final : Source {
  explicit Camera(const Sensor& sensor) : local(sensor, 1000) {}
  [[nodiscard]] FrameRing ring() const noexcept override { return local.ring(); }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return local.timing_method(); }
  void poll() noexcept override {
    ++polls;
    for (; hangs; hangs.wait(true)) has_hung = true;
  }

  LocalSource local;
  std::atomic<std::uint64_t> polls{0};
  std::atomic<bool> hangs{false};
  std::atomic<bool> has_hung{false};
};

/// One slope, one actuator, and a gain of 1. Change the configuration, and then start.
struct Loop {  // NOLINT(clang-analyzer-optin.performance.Padding): its members are in the order of their lives.
  Loop() {
    config.system = make_system({slopes_sensor(1)}, {1});
    config.sources = config.sinks = {{.address = fresh_address("shm")}};  // It only names the acknowledgements.
    config.conventions = Conventions::plain(config.system);
    auto matrix = std::make_shared<Matrix>(1, 1);
    matrix->stored()[0] = 1;
    config.parameters = {{.gain = 1}, {{{}, {0}, {1}, {0}}}, matrix, nullptr, {limit},
                         {0},         LoopMode::closed,      {0},    {step}};
    config.parameters.safety.shapes = {{safe_shape}};
  }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() {
    if (camera != nullptr) {
      camera->hangs = false;
      camera->hangs.notify_all();
    }
    if (supervisor) supervisor->request_stop();
  }

  void start(bool is_on_gpu, std::uint64_t frame_limit = UINT64_MAX) {
    transports.sources.emplace_back(camera = new Camera(config.system.sensors[0]));
    transports.sinks.emplace_back(mirror = new WatchedMirror(clock));
    engine = is_on_gpu ? make_cuda_engine(config.system,
                                          open_host_gpu({.blocks = 2, .block_threads = 32, .is_dead = &is_kernel_dead}),
                                          std::chrono::hours(1))
                       : make_cpu_engine(config.system, 1);
    engine->stage(config.parameters);
    placement.reserve(1);
    supervisor.emplace(config, *engine, transports, placement, Observers{journal}, clock);
    supervisor->start(frame_limit);
    report = std::async(std::launch::async, [this] { return supervisor->watch({}); });
  }

  void feed(float slope, int frames = 1) {
    const LiveStatus& live = supervisor->live();
    for (int i = 0; i < frames; ++i) {
      Frame frame(4);
      set_pixel(config.system.sensors[0], frame, 0, slope);
      REQUIRE(camera->local.write(number++, frame));
      REQUIRE(eventually([&] { return live.sent + live.held + live.dropped == number; }));
    }
  }

  void drive_to_limit() {
    feed(-100, 6);  // From the safe shape, that is five steps and their rounding.
    REQUIRE(mirror->last() == limit);
  }

  /// Both the real-time thread and the watchdog see all that has happened before, and the time afterwards.
  void pass_time(std::int64_t duration_ms) {
    wait_for_poll();
    clock.advance(duration_ms * ns_per_ms);
    wait_for_poll();
  }
  void wait_for_poll() const {
    const std::uint64_t goal = camera->polls + 2;
    REQUIRE(eventually([&] { return camera->polls >= goal; }));
  }

  ParameterServer& parameter_server() { return supervisor->parameter_server(); }
  LoopMode mode() { return parameter_server().loop_state().parameters->mode; }

  /// Checks all that the mirror got.
  Report end(bool is_asked = true) {
    if (is_asked) supervisor->request_stop();
    Report result = report.get();
    double last = safe_shape;
    for (const double command : mirror->commands) {
      CHECK(std::abs(command) <= limit);
      CHECK(std::abs(command - std::exchange(last, command)) <= step);
    }
    return result;
  }

  ManualClock clock;
  Config config;
  Transports transports;
  Camera* camera = nullptr;
  WatchedMirror* mirror = nullptr;
  Placement placement{{}, "core:1 pu:1"};
  Journal journal;
  std::atomic<bool> is_kernel_dead = false;
  std::unique_ptr<Engine> engine;
  std::optional<Supervisor> supervisor;
  std::future<Report> report;
  std::uint32_t number = 0;
};

/// A lock-step simulator's side of a loop that has started.
struct Acks {
  explicit Acks(Loop& its_loop) : loop(its_loop) { REQUIRE(client.connect()); }

  FrameAck step(float slope) {
    client.request(loop.number);
    loop.feed(slope);
    return receive();
  }
  FrameAck receive(std::int64_t jump_ns = 0) {
    std::optional<FrameAck> ack;
    REQUIRE(eventually([&] {
      loop.clock.jump(jump_ns);
      return (ack = client.receive()).has_value();
    }));
    return *ack;
  }

  Loop& loop;
  sim::AckClient client{ack_socket_name(loop.config.sources, loop.config.sinks)};
};

void on_both_engines(const std::function<void(Loop&, bool)>& test) {
  for (const bool is_on_gpu : {false, true}) {
    INFO("on the GPU: ", is_on_gpu);
    Loop loop;
    test(loop, is_on_gpu);
  }
}

TEST_SUITE_BEGIN("supervisor");

TEST_CASE("on a stop the mirror walks to its safe shape, a step each period") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.start(is_on_gpu);
    loop.drive_to_limit();
    const std::size_t before = loop.mirror->commands.size();
    const Report report = loop.end();
    CHECK(report.failure.empty());
    CHECK(report.interventions.empty());
    CHECK(loop.mirror->last() == safe_shape);
    const std::vector<std::int64_t>& times = loop.mirror->times_ns;
    CHECK(times.size() == before + 6);  // 1.5 is five steps and their rounding.
    for (std::size_t i = before; i < times.size(); ++i) CHECK(times[i] - times[i - 1] == ns_per_ms);
  });
}

TEST_CASE("the walk starts from what the mirror took, and skips nothing that it refuses") {
  Loop loop;
  loop.start(false);
  loop.drive_to_limit();
  loop.mirror->refusals = 5;
  loop.feed(100, 3);
  CHECK(loop.end().interventions.empty());
  CHECK(loop.mirror->last() == safe_shape);
}

TEST_CASE("after 50 refusals the mirror goes on within a step of what it took, and the loop has not wound up") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.parameters.max_step = {0};
    loop.config.parameters.offset = {safe_shape};
    loop.start(is_on_gpu);
    loop.feed(0);
    loop.mirror->refusals = 50;
    loop.feed(-0.125F, 50);
    REQUIRE(eventually([&] { return loop.journal.alarms().contains("refused"); }));
    loop.feed(0, 30);
    const std::vector<float> taken = loop.mirror->commands;
    CHECK((taken.at(1) - safe_shape > 0.09F && taken[1] - safe_shape <= 0.1F));
    CHECK(taken.back() - safe_shape < 0.5F);
    CHECK(eventually([&] { return loop.journal.alarms().empty(); }));
    CHECK(loop.end().interventions.empty());
  });
}

TEST_CASE("refusals that last open the loop") {
  Loop loop;
  loop.config.parameters.safety.unsent_frames = 5;
  loop.start(false);
  loop.mirror->refusals = 5;
  loop.feed(0, 5);
  REQUIRE(eventually([&] { return loop.mode() == LoopMode::open; }));
  check_mentions(loop.end().interventions.at(0), {"refused the commands of 5 frames"});
}

TEST_CASE("opening walks the mirror to its base even if no frames come, and the loop is open afterwards") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.silence_timeout = std::chrono::hours(1);
    loop.start(is_on_gpu);
    loop.drive_to_limit();
    loop.parameter_server().set_mode(LoopMode::open);
    REQUIRE(eventually([&] {
      loop.pass_time(50);
      return loop.mirror->last() == 0 && loop.mode() == LoopMode::open;
    }));
    CHECK(loop.parameter_server().loop_state().mode_reason == "an operator asked for it");
    const std::uint64_t version = loop.parameter_server().loop_state().version;
    for (int tick = 0; tick < 10; ++tick) loop.pass_time(50);
    CHECK(loop.parameter_server().loop_state().version == version);
    loop.feed(0);
    CHECK(loop.end().measured.frames.held() == 0);
  });
}

TEST_CASE("a loop that starts from where the mirror is walks from there") {
  Loop loop;
  loop.config.parameters.max_step = {0};
  loop.config.parameters.mode = LoopMode::open;
  loop.config.parameters.resumption = Resumption{{-0.75F}};
  loop.start(false);
  loop.feed(0, 10);
  CHECK(loop.mirror->commands.at(0) == doctest::Approx(-0.65));
  CHECK(loop.mirror->last() == 0);
  CHECK_FALSE(loop.parameter_server().loop_state().parameters->resumption);
  loop.end();
}

TEST_CASE("a mirror that refuses for good is not said to be safe") {
  Loop loop;
  loop.start(false);
  loop.drive_to_limit();
  loop.mirror->refusals = INT32_MAX;
  const std::int64_t start_ns = loop.clock.now_ns();
  check_mentions(loop.end().interventions.at(0), {"does not have its safe shape"});
  CHECK(loop.clock.now_ns() - start_ns == 2001 * ns_per_ms);  // It tries each period, for over two seconds.
}

TEST_CASE("a disturbance that has played is dropped, so that a camera's restart cannot play it again") {
  Loop loop;
  loop.config.system.max_disturbance_rows = 2;
  loop.config.parameters.disturbance = {std::make_shared<const std::vector<float>>(2, -0.25F), 1, 2};
  loop.config.parameters.max_step = {0};
  loop.start(false);
  loop.feed(0, 5);
  CHECK(loop.mirror->commands == std::vector<float>{0, -0.25, -0.25, -0.25, -0.25});
  loop.pass_time(100);
  CHECK(eventually([&] { return !loop.parameter_server().loop_state().parameters->disturbance.sequence; }));
}

TEST_CASE("a disabled actuator is parked at its offset, and not at the safe shape") {
  Loop loop;
  loop.config.parameters.offset = {-0.25F};
  loop.start(false);
  loop.drive_to_limit();
  loop.parameter_server().set(std::vector<Setting>{{"mirrors[0].disabled", "[0]"}});
  loop.end();
  CHECK(loop.mirror->last() == -0.25F);
}

TEST_CASE("a limit cannot take the place of a range, which it could widen") {
  Loop loop;
  loop.start(false);
  loop.parameter_server().set(std::vector<Setting>{{"mirrors[0].range", "[-0.5,0.125]"}});
  check_mentions(input_error_of([&] {
                   loop.parameter_server().set(std::vector<Setting>{{"mirrors[0].limit", "0.5"}});
                 }),
                 {"has a range"});
  loop.end();
}

TEST_CASE("it walks at the frame limit too") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.start(is_on_gpu, 3);
    loop.feed(-100, 3);
    CHECK(loop.end(false).failure.empty());
    CHECK(loop.mirror->last() == safe_shape);
  });
}

TEST_CASE("a mirror is left alone if it is to keep its shape, or never got a command") {
  Loop bare;
  bare.config.system.mirrors[0].keeps_shape = true;
  bare.config.parameters.safety.shapes = {{}};
  bare.config.parameters.offset = {safe_shape};
  bare.start(false);
  bare.drive_to_limit();
  bare.end();
  CHECK(bare.mirror->last() == limit);
  Loop idle;
  idle.start(false);
  idle.end();
  CHECK(idle.mirror->commands.empty());
}

TEST_CASE("an engine that ends by itself fails the run, and the mirror is made safe") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.start(is_on_gpu);
    loop.drive_to_limit();
    loop.engine->request_stop();
    check_mentions(loop.end(false).failure, {"ended by itself"});
    CHECK(loop.mirror->last() == safe_shape);
  });
}

TEST_CASE("a kernel that dies is named as the cause, and the mirror is left safe") {
  Loop loop;
  loop.start(true);
  loop.drive_to_limit();
  loop.is_kernel_dead = true;
  CHECK(loop.end(false).failure == "the GPU kernel failed: an illegal access");
  CHECK(loop.mirror->last() == safe_shape);
  check_mentions(loop.journal.alarms().at("failure").text, {"an illegal access"});
}

TEST_CASE("an engine that hangs loses the mirror, and the run ends without it") {
  Loop loop;
  loop.config.system.frame_timeout = std::chrono::milliseconds(1);  // No frame is ever incomplete here.
  loop.config.silence_timeout = std::chrono::milliseconds(300);
  loop.start(false);
  loop.drive_to_limit();
  loop.camera->hangs = true;
  REQUIRE(eventually([&] { return loop.camera->has_hung.load(); }));
  CHECK(eventually([&] {
    loop.clock.jump(100 * ns_per_ms);
    return loop.mirror->last() == safe_shape;
  }));
  CHECK(loop.end(false).failure == "the engine hangs");
  CHECK(loop.supervisor->is_engine_abandoned());
  CHECK(loop.mirror->last() == safe_shape);
}

TEST_CASE("on lasting silence the supervisor takes over, and hands back an open loop") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.silence_timeout = std::chrono::milliseconds(300);
    loop.start(is_on_gpu);
    loop.drive_to_limit();
    loop.pass_time(10);
    loop.pass_time(285);
    CHECK(loop.mode() == LoopMode::closed);
    loop.pass_time(100);  // The watchdog checks eight times in `silence_us`, and may be two checks late.
    CHECK(loop.mirror->last() == safe_shape);
    CHECK(loop.mode() == LoopMode::parked);
    check_mentions(loop.journal.alarms().at("silence").text, {"wfs0", "silent for 300 ms"});
    CHECK_THROWS_AS(loop.parameter_server().set_mode(LoopMode::closed), Conflict);
    loop.feed(-100);
    REQUIRE(eventually([&] { return loop.mode() == LoopMode::open; }));
    loop.feed(-100, 2);
    CHECK(loop.mirror->last() == 0);
    const Report report = loop.end();
    CHECK(report.measured.frames.of(Outcome::held_parked) == 1);
    check_mentions(report.interventions.at(0), {"taken the mirrors over"});
  });
}

TEST_CASE("lasting saturation opens the loop, and a shorter one does not") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.parameters.safety.saturated_frames = 4;
    loop.start(is_on_gpu);
    for (const float slope : {-100.0F, 100.0F, -100.0F}) {
      loop.feed(slope, 3);
      loop.feed(0);
    }
    CHECK(loop.parameter_server().loop_state().version == 1);
    for (int i = 0; i < 2; ++i) {  // It never reaches the limit: the step alone holds it.
      loop.feed(100);
      loop.feed(-100);
    }
    REQUIRE(eventually([&] { return loop.journal.alarms().contains("guard"); }));
    CHECK(loop.mode() == LoopMode::open);
    check_mentions(loop.parameter_server().loop_state().mode_reason, {"saturated for 4 frames, up to frame 15"});
    loop.parameter_server().set_mode(LoopMode::closed);
    CHECK(loop.journal.alarms().empty());
    CHECK(loop.end().interventions.size() == 1);
  });
}

TEST_CASE("a mirror that stays at its limit opens the loop") {
  Loop loop;
  loop.config.parameters.safety.saturated_frames = 20;
  loop.start(false);
  loop.feed(-0.125F, 40);
  REQUIRE(eventually([&] { return loop.mode() == LoopMode::open; }));
  loop.feed(0, 4);
  CHECK(loop.mirror->last() == 0);
  check_mentions(loop.end().interventions.at(0), {"saturated for 20 frames"});
}

TEST_CASE("a lasting run of held and dropped frames opens the loop") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.parameters.safety.unsent_frames = 5;
    loop.start(is_on_gpu);
    loop.feed(NAN, 4);
    loop.feed(0);
    loop.feed(NAN, 2);
    loop.number += 2;
    loop.feed(NAN);
    REQUIRE(eventually([&] { return loop.mode() == LoopMode::open; }));
    check_mentions(loop.end().interventions.at(0), {"5 frames in a row", "up to frame 9"});
  });
}

TEST_CASE("a short saturation and a few held frames trip no guard") {
  Loop loop;
  loop.start(false);
  loop.feed(-100, 30);
  loop.feed(NAN, 30);
  const Report report = loop.end();
  CHECK(report.mode == LoopMode::closed);
  CHECK(report.interventions.empty());
}

TEST_CASE("a limit cannot be lowered by more than a step below the command") {
  Loop loop;
  loop.start(false);
  loop.drive_to_limit();
  CHECK_THROWS_AS(loop.parameter_server().set(std::vector<Setting>{{"mirrors[0].limit", "0.6"}}), Conflict);
  CHECK(loop.parameter_server().set(std::vector<Setting>{{"mirrors[0].limit", "0.75"}}).version == 2);
  loop.feed(-100);
  CHECK(loop.mirror->last() == 0.75F);
  loop.end();
}

TEST_CASE("each frame is acknowledged with how it ended, and the mirror gets only the commands") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.start(is_on_gpu);
    Acks acks(loop);
    CHECK(acks.step(0).has_command);
    const FrameAck held = acks.step(NAN);
    CHECK((held.frame == 1 && held.has_ended && held.outcome == Outcome::held_non_finite && !held.has_command));
    loop.mirror->refusals = 1;
    const FrameAck refused = acks.step(0);
    CHECK((refused.outcome == Outcome::sent && !refused.has_command));
    CHECK(loop.mirror->commands.size() == 1);

    loop.feed(0);  // A request may also come after its frame has ended.
    acks.client.request(3);
    CHECK(acks.receive().has_command);
    loop.end();
    CHECK_FALSE(acks.client.receive());
    CHECK_FALSE(acks.client.is_connected());
  });
}

TEST_CASE("a guard has opened the loop by the time that the frame that tripped it is acknowledged") {
  on_both_engines([](Loop& loop, bool is_on_gpu) {
    loop.config.parameters.safety.unsent_frames = 2;
    loop.start(is_on_gpu);
    Acks acks(loop);
    acks.step(NAN);
    CHECK(loop.mode() == LoopMode::closed);
    acks.step(NAN);
    CHECK(loop.mode() == LoopMode::open);
  });
}

TEST_CASE("a frame that never comes is acknowledged as absent, once no living engine could still be at it") {
  Loop loop;
  loop.config.system.frame_timeout = std::chrono::seconds(1);
  loop.start(false);
  Acks acks(loop);
  const std::int64_t start_ns = loop.clock.now_ns();
  acks.client.request(0);
  const FrameAck ack = acks.receive(100 * ns_per_ms);
  CHECK((!ack.has_ended && ack.outcome == Outcome::dropped_absent));
  CHECK(loop.clock.now_ns() - start_ns > 6 * ns_per_s);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
