// The C interface, on the far ends of shm://. No exception leaves it.
#include "drivers/c/tau0.h"

#include <fmt/format.h>

#include <utility>

#include "drivers/shm/attached_ring.hpp"
#include "drivers/shm/shm.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"

// NOLINTBEGIN(readability-identifier-naming): the header names them.
struct tau0_camera {
  tau0::Sensor sensor;
  tau0::shm::AttachedRing ring;
  tau0::FrameWriter* writer = nullptr;  ///< While a frame is being written.
};

struct tau0_mirror {
  std::unique_ptr<tau0::MirrorLink> link;
  std::size_t actuators = 0;
  bool is_connected = false;
  std::int64_t next_check_ns = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace tau0 {
namespace {

static_assert(static_cast<int>(PixelType::u8) == TAU0_U8 && static_cast<int>(PixelType::u16) == TAU0_U16 &&
              static_cast<int>(PixelType::i16) == TAU0_I16 && static_cast<int>(PixelType::f32) == TAU0_F32);

constexpr std::int64_t check_interval_ns = 10 * ns_per_ms;

thread_local std::array<char, 512> last_error{};

template <class Result, class Action>
Result guarded(Result on_failure, Action action) noexcept {
  try {
    return action();
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    const char* hint = error != nullptr ? error->hint().c_str() : "";
    static_cast<void>(
        std::snprintf(last_error.data(), last_error.size(), "%s%s%s", failure.what(), *hint != 0 ? "; " : "", hint));
    return on_failure;
  }
}

void require(bool condition, const char* need) {
  if (!condition) throw InputError(need);
}

std::string name_in(const char* address) {
  constexpr std::string_view scheme = "shm://";
  const std::string text = address != nullptr ? address : "";
  if (!text.starts_with(scheme)) throw InputError(fmt::format("the address is \"{}\", but needs shm://NAME", text));
  return text.substr(scheme.size());
}

tau0_status receive(tau0_mirror& mirror, std::span<float> command, std::uint32_t* frame, std::int64_t deadline_ns) {
  for (;; mirror.is_connected ? relax(false) : nap_ns(std::min(ns_per_ms, deadline_ns - now_ns()))) {
    std::optional<std::uint32_t> newest;
    while (const auto next = mirror.link->receive(command)) newest = next;
    if (newest && frame != nullptr) *frame = *newest;
    if (newest) return TAU0_OK;
    const std::int64_t now = now_ns();
    if (!mirror.is_connected || now >= mirror.next_check_ns) {
      const bool was_connected = std::exchange(mirror.is_connected, mirror.link->connect());
      mirror.next_check_ns = now + check_interval_ns;
      if (was_connected && !mirror.is_connected) continue;  // Its last command may have come since the check above.
    }
    if (now >= deadline_ns) return mirror.is_connected ? TAU0_TIMEOUT : TAU0_NO_CONTROLLER;
  }
}

}  // namespace
}  // namespace tau0

using tau0::guarded;
using tau0::require;

const char* tau0_last_error() {
  return tau0::last_error.data();
}

tau0_camera* tau0_camera_open(const char* address, uint32_t width, uint32_t height, int pixel_type, double rate_hz) {
  return guarded<tau0_camera*>(nullptr, [&] {
    require(width > 0 && height > 0 && height <= tau0::max_frame_rows,
            "a frame needs a width, and a height from 1 to 65535");
    require(pixel_type >= TAU0_U8 && pixel_type <= TAU0_F32, "the pixel type needs to be TAU0_U8, _U16, _I16 or _F32");
    require(rate_hz > 0, "the rate needs to be above 0");
    const tau0::Sensor sensor{.pixel_type = static_cast<tau0::PixelType>(pixel_type), .width = width, .height = height};
    return new tau0_camera{sensor, {tau0::name_in(address), sensor, rate_hz}};
  });
}

tau0_status tau0_camera_begin(tau0_camera* camera, uint32_t number, void** pixels) {
  return guarded(TAU0_ERROR, [&] {
    require(camera != nullptr && pixels != nullptr, "tau0_camera_begin was given NULL");
    const std::int64_t arrival_ns = tau0::now_ns();
    *pixels = nullptr;
    camera->writer = nullptr;
    tau0::FrameWriter* writer = camera->ring.writer();
    if (writer == nullptr) return TAU0_NO_CONTROLLER;
    if (!writer->begin(number, arrival_ns)) return TAU0_IGNORED;
    camera->writer = writer;
    *pixels = writer->pixels().data();
    return TAU0_OK;
  });
}

tau0_status tau0_camera_publish(tau0_camera* camera, uint32_t rows) {
  return guarded(TAU0_ERROR, [&] {
    require(camera != nullptr && camera->writer != nullptr, "no frame has been begun");
    require(rows <= camera->sensor.height, "the frame does not have that many rows");
    camera->writer->publish(rows * camera->sensor.row_bytes(), tau0::now_ns());
    return TAU0_OK;
  });
}

void tau0_camera_close(tau0_camera* camera) {
  delete camera;
}

tau0_mirror* tau0_mirror_open(const char* address, uint32_t actuators) {
  return guarded<tau0_mirror*>(nullptr, [&] {
    require(actuators > 0, "a mirror needs an actuator");
    auto link = tau0::shm::make_mirror(tau0::name_in(address), {.actuators = actuators});
    const bool is_connected = link->connect();
    return new tau0_mirror{std::move(link), actuators, is_connected};
  });
}

tau0_status tau0_mirror_receive(tau0_mirror* mirror, float* command, uint32_t* frame, uint32_t timeout_us) {
  return guarded(TAU0_ERROR, [&] {
    require(mirror != nullptr && command != nullptr, "tau0_mirror_receive was given NULL");
    return tau0::receive(*mirror, {command, mirror->actuators}, frame, tau0::now_ns() + timeout_us * tau0::ns_per_us);
  });
}

void tau0_mirror_close(tau0_mirror* mirror) {
  delete mirror;
}
