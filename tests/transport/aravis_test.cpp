// gige:// against Aravis's fake camera, which is not of our making. It runs in a namespace of its own.
#include <arv.h>
#include <fmt/format.h>
#include <sched.h>

#include <cstring>
#include <future>

#include "kernels/cpu/cpu_engine.hpp"
#include "rtc/base/child_process.hpp"
#include "tests/support/addresses.hpp"
#include "tests/transport/link_under_test.hpp"

namespace tau0::testing {
namespace {

constexpr std::uint32_t last_block = 65535;
constexpr std::uint32_t packet_size_register = 0xd04;
constexpr std::uint32_t big_endian_bit = 1U << 29;

Frame frame_of_block(const System& system, std::uint64_t block) {
  Random random(block);
  return random_frames(system, random)[0];
}

/// It sends the frame that belongs to each block id. Its ids start a little before their wrap.
class FakeCamera {
 public:
  explicit FakeCamera(System system, const char* host = "127.0.0.1")
      : system_(std::move(system)), camera_(arv_gv_fake_camera_new(host, "tau0")) {
    REQUIRE(arv_gv_fake_camera_is_running(camera_.get()) != 0);
    const auto fill = [](ArvBuffer* buffer, void* self, guint32, guint32, ArvPixelFormat) {
      const auto& camera = *static_cast<FakeCamera*>(self);
      Frame frame = frame_of_block(camera.system_, arv_buffer_get_frame_id(buffer));
      if (camera.always_swaps || (camera.read(packet_size_register) & big_endian_bit) != 0) {
        for (std::size_t i = 0; i < frame.size(); i += 2) std::swap(frame[i], frame[i + 1]);
      }
      std::size_t size = 0;
      void* pixels = const_cast<void*>(arv_buffer_get_data(buffer, &size));
      std::memcpy(pixels, frame.data(), frame.size());
    };
    arv_fake_camera_set_fill_pattern(arv_gv_fake_camera_get_fake_camera(camera_.get()), fill, this);
  }

  [[nodiscard]] std::uint32_t read(std::uint32_t address) const {
    guint32 value = 0;
    arv_fake_camera_read_register(arv_gv_fake_camera_get_fake_camera(camera_.get()), address, &value);
    return value;
  }
  void write(std::uint32_t address, std::uint32_t value) {
    arv_fake_camera_write_register(arv_gv_fake_camera_get_fake_camera(camera_.get()), address, value);
  }

  std::atomic<bool> always_swaps{false};

 private:
  struct Unref {
    void operator()(void* object) const noexcept { g_object_unref(object); }
  };
  System system_;
  std::unique_ptr<ArvGvFakeCamera, Unref> camera_;
};

/// The leak is 1, so that each command depends on its own frame alone.
Config camera_config(PixelType type) {
  Random random(2);
  Config config{.system = make_system({grid_sensor(8, 8, 0, type)}, {12})};
  config.system.rate_hz = 200;
  config.parameters = random_parameters(config.system, random);
  config.parameters.leak = 1;
  config.sources = {
      {.address = "gige://127.0.0.1", .camera = {.origin = {16, 8}, .exposure_us = 1500, .packet_bytes = 1000}}};
  config.sinks = {{.address = fresh_address("udp")}};
  return config;
}

/// Checks each command until so many have been sent after the wrap. Returns how many were sent before it.
int check_commands(const Config& config, LiveController& controller, int after_wrap) {
  ReferenceModel model(config.system);
  model.adopt(config.parameters);
  int before_wrap = 0;
  for (std::optional<std::uint32_t> next; after_wrap > 0;) {
    const Result& result = controller.recorder.next();
    CHECK(result.record.frame == next.value_or(result.record.frame));
    next = result.record.frame + result.record.count;
    if (result.outcome() != "sent") continue;
    model.measure(0, frame_of_block(config.system, (result.record.frame - 1) % last_block + 1).data());
    model.control();
    REQUIRE(worst_error(result.command, model.command()) <= 1e-4);
    result.record.frame > last_block ? --after_wrap : ++before_wrap;
  }
  return before_wrap;
}

/// From the camera's set-up to its stop. Returns how many commands were sent before the wrap.
int check_a_run(const Config& config) {
  const FakeCamera camera(config.system);
  int before_wrap = 0;
  {
    LiveController controller(config, make_cpu_engine(config.system, 1));
    before_wrap = check_commands(config, controller, 20);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_X_OFFSET) == 16);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_Y_OFFSET) == 8);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_EXPOSURE_TIME_US) == 1500);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION_FRAME_PERIOD_US) == 5000);
    CHECK((camera.read(packet_size_register) & UINT16_MAX) == 1000);
    controller.engine->stop();
    CHECK(controller.transports.sources[0]->final_header().restarts == 0);
  }
  CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION) == 0);
  return before_wrap;
}

bool run_shell(const std::string& command) {
  return ChildProcess({"/bin/sh", "-c", command}).wait(hang_limit_s) == 0;
}

/// Waits for the first source's alarm to have this text, or with none, to end.
void check_alarm(LiveController& controller, const std::string& text) {
  std::string alarm;
  const bool has_come = eventually([&] {
    alarm = controller.transports.sources[0]->alarm();
    return text.empty() ? alarm.empty() : alarm.find(text) != std::string::npos;
  });
  CHECK_MESSAGE(has_come, alarm);
}

/// Two of the simulator's cameras on one trigger. They see the same, so their slopes are equal only within an exposure.
class TriggeredPair {
 public:
  TriggeredPair() {
    config_.system.rate_hz = 20;
    config_.system.max_skew = System{}.max_skew;
    config_.system.sensors[1].frame_offset = 2;  // As if from an earlier start.
    config_.parameters = random_parameters(config_.system, random_);
    config_.parameters.sensors[1] = config_.parameters.sensors[0];
    config_.sources = {{.address = fresh_address("gige")}, {.address = fresh_address("gige")}};
    config_.sinks = {{.address = fresh_address("udp")}};
    cameras_ = open_camera_links(config_, 0);
    controller.emplace(config_, make_cpu_engine(config_.system, 1));
    for (const auto& camera : cameras_) REQUIRE(eventually([&] { return camera->connect(); }));
  }

  void expose(int exposures, std::initializer_list<std::size_t> cameras = {0, 1}) {
    for (; exposures > 0; --exposures) {
      const Frame frame = random_frames(config_.system, random_)[0];
      for (const std::size_t camera : cameras) {
        cameras_[camera]->begin(++ids.at(camera), frame);
        cameras_[camera]->advance(frame.size());
      }
      nap_ns(50 * ns_per_ms);
    }
  }

  /// How many commands have been made since the last call.
  int check_commands() {
    int commands = 0;
    for (; taken_ < controller->recorder.count(); ++taken_) {
      const Result& result = controller->recorder.next();
      if (result.outcome() != "sent") continue;
      const std::span slopes(result.slopes);
      CHECK(std::ranges::equal(slopes.first(slopes.size() / 2), slopes.last(slopes.size() / 2)));
      ++commands;
    }
    return commands;
  }

  std::array<std::uint32_t, 2> ids{};
  std::optional<LiveController> controller;

 private:
  Random random_{4};
  Config config_{.system = make_system({grid_sensor(4, 8), grid_sensor(4, 8)}, {12})};
  std::vector<std::unique_ptr<CameraLink>> cameras_;
  std::size_t taken_ = 0;
};

TEST_SUITE_BEGIN("aravis");

TEST_CASE("the fake camera, sending our pixels, drives the loop across the wrap of its block id [real time]") {
  for (const PixelType type : {PixelType::u16, PixelType::u8}) {
    // A loaded machine may skip all of the few frames before the wrap.
    CHECK(eventually([&] { return check_a_run(camera_config(type)) > 0; }));
  }
}

TEST_CASE("a camera that comes late is waited for [real time]") {
  const Config config = camera_config(PixelType::u16);
  LiveController controller(config, make_cpu_engine(config.system, 1));
  check_mentions(controller.transports.sources[0]->alarm(), {"no camera answers", "address, cable and power"});
  const FakeCamera camera(config.system);
  check_commands(config, controller, 1);
  check_alarm(controller, "");
}

TEST_CASE("a camera whose link comes up late is waited for, with or without a default route [real time]") {
  fresh_address("gige");  // It insists on a namespace.
  if (!run_shell("ip link add lan type veth peer name gateway")) return skip("this kernel has no veth links");
  for (const bool has_default_route : {false, true}) {
    if (has_default_route)
      REQUIRE(run_shell("ip address add 10.8.0.1/24 dev lan && ip link set lan up && ip route add default dev lan"));
    Config config = camera_config(PixelType::u16);
    config.sources[0].address = "gige://10.9.0.2";
    CHECK(network_interfaces(config).size() == (has_default_route ? 1 : 0));
    LiveController controller(config, make_cpu_engine(config.system, 1));
    check_alarm(controller, has_default_route ? "no camera answers" : "no route to the camera");
    // A thread can have a network namespace of its own, which lasts as long as the camera's sockets.
    const auto camera = std::async(std::launch::async, [&] {
                          REQUIRE(unshare(CLONE_NEWNET) == 0);
                          REQUIRE(run_shell(
                              fmt::format("ip link add camera type veth peer name card netns {} && "
                                          "ip address add 10.9.0.2/24 broadcast + dev camera && ip link set camera up",
                                          getpid())));
                          return std::make_unique<FakeCamera>(config.system, "10.9.0.2");
                        }).get();
    REQUIRE(run_shell("ip address add 10.9.0.1/24 dev card && ip link set card up"));
    check_commands(config, controller, 1);
    check_alarm(controller, "");
    REQUIRE(run_shell("ip link delete card"));
  }
  REQUIRE(run_shell("ip link delete lan"));
}

TEST_CASE("two cameras whose ids are three apart, or that restart, or miss a trigger, mix no exposures [real time]") {
  TriggeredPair pair;
  pair.expose(3, {0});
  pair.expose(20);
  CHECK(pair.check_commands() >= 18);
  for (const std::size_t camera : {0U, 1U}) {
    pair.expose(2, {1 - camera});
    pair.ids.at(camera) = 0;
    pair.expose(10);
    CHECK(pair.check_commands() >= 8);
  }
  CHECK(pair.controller->take_notices().find("renumbered") == std::string::npos);
  pair.expose(1, {0});
  pair.expose(10);
  CHECK(pair.check_commands() >= 4);
  check_mentions(pair.controller->take_notices(), {"renumbered", "one trigger"});
}

TEST_CASE("a trigger arms FrameStart and sets no rate, by its key or by features, and only if asked for [real time]") {
  constexpr std::uint32_t mode = ARV_FAKE_CAMERA_REGISTER_TRIGGER_MODE;
  Config config = camera_config(PixelType::u16);
  CameraSettings& settings = config.sources[0].camera;
  SUBCASE("key") {
    settings.trigger = "Software";
  }
  SUBCASE("features") {
    settings.features = "TriggerMode=On TriggerSource=Software";
  }
  const FakeCamera camera(config.system);
  const std::uint32_t period_us = camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION_FRAME_PERIOD_US);
  {
    LiveController controller(config, make_cpu_engine(config.system, 1));
    CHECK(camera.read(mode) == 1);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_TRIGGER_SOURCE) == 1);
    CHECK(camera.read(mode + ARV_FAKE_CAMERA_REGISTER_ACQUISITION_START_OFFSET) == 0);
    CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION_FRAME_PERIOD_US) == period_us);
    CHECK(controller.take_notices().find("rate_hz") == std::string::npos);
    if (!settings.trigger.empty()) check_alarm(controller, "check its trigger");
  }
  settings = {};
  const LiveController controller(config, make_cpu_engine(config.system, 1));
  CHECK(camera.read(mode) == 0);
  CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION_FRAME_PERIOD_US) == 5000);
}

TEST_CASE("a camera that sends the high byte first gives the same commands [real time]") {
  Config config = camera_config(PixelType::u16);
  FakeCamera camera(config.system);
  SUBCASE("as it was left") {
    camera.write(packet_size_register, big_endian_bit | 1400);
  }
  SUBCASE("whatever it is told") {
    camera.always_swaps = config.sources[0].camera.is_big_endian = true;
  }
  LiveController controller(config, make_cpu_engine(config.system, 1));
  check_commands(config, controller, 5);
}

TEST_CASE("features prevail over the origin and the rate, which is checked last [real time]") {
  Config config = camera_config(PixelType::u16);
  config.sources[0].camera.features = "OffsetX=32 AcquisitionFrameRate=100";
  const FakeCamera camera(config.system);
  LiveController controller(config, make_cpu_engine(config.system, 1));
  CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_X_OFFSET) == 32);
  check_mentions(controller.take_notices(), {"runs at 100 Hz", "rate_hz"});
}

TEST_CASE("features come before the region too, since that may depend on them [real time]") {
  Config config = camera_config(PixelType::u16);
  config.sources[0].camera.features = fmt::format("R[{}]=2048", ARV_FAKE_CAMERA_REGISTER_SENSOR_WIDTH);
  FakeCamera camera(config.system);
  camera.write(ARV_FAKE_CAMERA_REGISTER_SENSOR_WIDTH, 32);  // As if it had been left binned.
  LiveController controller(config, make_cpu_engine(config.system, 1));
  check_commands(config, controller, 1);
}

TEST_CASE("a camera that cannot be the sensor is refused at the start, with the cure [real time]") {
  const auto refusal = [](const std::function<void(CameraSettings&)>& change) {
    Config config = camera_config(PixelType::u16);
    change(config.sources[0].camera);
    const FakeCamera camera(config.system);
    return input_error_of([&] { LiveController(config, make_cpu_engine(config.system, 1)); });
  };
  check_mentions(refusal([](auto& camera) { camera.pixel_format = "Mono12"; }),
                 {"no pixel format Mono12", "Mono16", "camera.pixel_format"});
  check_mentions(refusal([](auto& camera) {
                   camera.origin = {2040, 0};
                 }),
                 {"2048 × 2048", "[2040, 0]", "camera.origin"});
  check_mentions(refusal([](auto& camera) { camera.features = "NoSuchThing=1"; }), {"NoSuchThing", "arv-tool"});
  check_mentions(refusal([](auto& camera) { camera.features = "Width=32"; }),
                 {"32 × 64 Mono16", "64 × 64 u16", "camera.features"});
  check_mentions(refusal([](auto& camera) { camera.features = "PixelFormat=Mono8"; }), {"64 × 64 Mono8", "u16"});
  check_mentions(refusal([](auto& camera) { camera.trigger = "Line7"; }),
                 {"Line7", "camera.trigger", "Line0, Software"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
