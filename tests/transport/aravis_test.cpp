// gige:// against Aravis's fake camera, which is not of our making. It runs in a namespace of its own.
#include <arv.h>

#include <cstring>

#include "kernels/cpu/cpu_engine.hpp"
#include "tests/support/addresses.hpp"
#include "tests/transport/link_under_test.hpp"

namespace tau0::testing {
namespace {

constexpr std::uint32_t last_block = 65535;

Frame frame_of_block(const System& system, std::uint64_t block) {
  Random random(block);
  return random_frames(system, random)[0];
}

/// It sends the frame that belongs to each block id. Its ids start a little before their wrap.
class FakeCamera {
 public:
  explicit FakeCamera(System system)
      : system_(std::move(system)), camera_(arv_gv_fake_camera_new("127.0.0.1", "tau0")) {
    REQUIRE(arv_gv_fake_camera_is_running(camera_.get()) != 0);
    const auto fill = [](ArvBuffer* buffer, void* self, guint32, guint32, ArvPixelFormat) {
      const Frame frame = frame_of_block(static_cast<FakeCamera*>(self)->system_, arv_buffer_get_frame_id(buffer));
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
    CHECK((camera.read(0xd04) & UINT16_MAX) == 1000);
    controller.engine->stop();
    CHECK(controller.transports.sources[0]->final_header().restarts == 0);
  }
  CHECK(camera.read(ARV_FAKE_CAMERA_REGISTER_ACQUISITION) == 0);
  return before_wrap;
}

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
  check_mentions(controller.take_notices(), {"no camera answers", "address, cable and power"});
  const FakeCamera camera(config.system);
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
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
