#include "drivers/gige/control.hpp"

#include <arv.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <thread>
#include <utility>

#include "drivers/datagram/socket.hpp"
#include "drivers/gige/gvcp.hpp"
#include "drivers/gige/gvsp.hpp"
#include "rtc/base/big_endian.hpp"

namespace tau0::gige {

struct Unref {  // NOLINT(misc-use-internal-linkage): Handles has members of this type.
  void operator()(void* object) const noexcept { g_object_unref(object); }
};
template <class T>
using Object = std::unique_ptr<T, Unref>;

namespace {

/// Runs an Aravis call, whose last argument is the error. A camera that has fallen silent is no fault of the input.
template <class Call>
void attempt(const std::string& what, const std::string& hint, Call call) {
  GError* raised = nullptr;
  call(&raised);
  if (raised == nullptr) return;
  const std::unique_ptr<GError, decltype(&g_error_free)> error(raised, g_error_free);
  const std::string message = fmt::format("cannot {}: {}", what, error->message);
  if (g_error_matches(raised, ARV_DEVICE_ERROR, ARV_DEVICE_ERROR_TIMEOUT) != 0) throw Error(message);
  throw InputError(message, hint);
}

Object<GInetAddress> to_glib(const net::Address& address) {
  return Object<GInetAddress>(
      g_inet_address_new_from_bytes(reinterpret_cast<const guint8*>(address.host().data()), G_SOCKET_FAMILY_IPV4));
}

void set_pixel_format(ArvCamera* camera, const CameraPlan& plan) {
  guint count = 0;
  const std::unique_ptr<const char*, decltype(&g_free)> names(
      arv_camera_dup_available_pixel_formats_as_strings(camera, &count, nullptr), g_free);
  const std::span<const char*> offered(names.get(), names ? count : 0);
  const PixelFormat& format = pixel_format_for(plan.sensor, plan.settings.pixel_format);
  const std::string hint = R"(set the sensor's "pixel_type" and "camera.pixel_format")";
  if (std::find(offered.begin(), offered.end(), format.name) == offered.end()) {
    throw InputError(fmt::format("the camera has no pixel format {}, only {}", format.name, fmt::join(offered, ", ")),
                     hint);
  }
  attempt(fmt::format("set the pixel format to {}", format.name), hint, [&](GError** error) {
    arv_camera_set_pixel_format_from_string(camera, std::string(format.name).c_str(), error);
  });
}

void set_region(ArvCamera* camera, const CameraPlan& plan) {
  using Region = std::array<gint, 4>;
  const Region wanted{static_cast<gint>(plan.settings.origin[0]), static_cast<gint>(plan.settings.origin[1]),
                      static_cast<gint>(plan.sensor.raw_width()), static_cast<gint>(plan.sensor.raw_rows())};
  const auto text = [](const Region& region) {
    return fmt::format("{} × {} pixels from [{}, {}]", region[2], region[3], region[0], region[1]);
  };
  const std::string hint =
      R"(check the sensor's "width", "height" and "camera.origin"; many cameras take only multiples of 4, 8 or 16)";
  Region found{};
  arv_camera_get_sensor_size(camera, &found[2], &found[3], nullptr);
  if (found[2] > 0 && (wanted[0] + wanted[2] > found[2] || wanted[1] + wanted[3] > found[3])) {
    throw InputError(
        fmt::format("the camera has {} × {} pixels, but the sensor needs {}", found[2], found[3], text(wanted)), hint);
  }
  attempt("set the camera to " + text(wanted), hint,
          [&](GError** error) { arv_camera_set_region(camera, wanted[0], wanted[1], wanted[2], wanted[3], error); });
  attempt("read the camera's region", hint,
          [&](GError** error) { arv_camera_get_region(camera, found.data(), &found[1], &found[2], &found[3], error); });
  if (found != wanted)
    throw InputError(fmt::format("the camera gives {}, but the sensor needs {}", text(found), text(wanted)), hint);
}

/// Whether the trigger's features now mean the one that starts a frame. Aravis leaves another selected.
bool select_frame_trigger(ArvCamera* camera) {
  if (arv_camera_is_feature_available(camera, "TriggerSelector", nullptr) == 0) return true;
  if (arv_camera_is_enumeration_entry_available(camera, "TriggerSelector", "FrameStart", nullptr) == 0) return false;
  attempt("select the FrameStart trigger", {},
          [&](GError** error) { arv_camera_set_string(camera, "TriggerSelector", "FrameStart", error); });
  return true;
}

bool is_triggered(ArvCamera* camera) {
  return select_frame_trigger(camera) && g_strcmp0(arv_camera_get_string(camera, "TriggerMode", nullptr), "On") == 0;
}

void set_features(ArvCamera* camera, const CameraPlan& plan, GError** error) {
  if (plan.settings.features.empty()) return;
  select_frame_trigger(camera);
  arv_device_set_features_from_string(arv_camera_get_device(camera), plan.settings.features.c_str(), error);
}

void set_trigger(ArvCamera* camera, const std::string& source) {
  select_frame_trigger(camera);
  guint count = 0;
  const std::unique_ptr<const char*, decltype(&g_free)> names(
      arv_camera_dup_available_trigger_sources(camera, &count, nullptr), g_free);
  const std::span<const char*> offered(names.get(), names ? count : 0);
  attempt("set the trigger to " + source,
          offered.empty() ? R"(remove "camera.trigger")"
                          : fmt::format(R"(set "camera.trigger" to one of {})", fmt::join(offered, ", ")),
          [&](GError** error) { arv_camera_set_trigger(camera, source.c_str(), error); });
}

// The exposure first, since it limits the rate. Setting a rate turns every trigger off, and a rate that is left on
// makes a camera skip triggers. To Aravis, a rate of 0 is none.
void set_timing(ArvCamera* camera, const CameraPlan& plan, bool has_trigger) {
  if (const auto exposure_us = plan.settings.exposure_us) {
    attempt(fmt::format("set an exposure of {:g} µs", *exposure_us), R"(change "camera.exposure_us")",
            [&](GError** error) { arv_camera_set_exposure_time(camera, *exposure_us, error); });
  }
  if (!plan.settings.trigger.empty()) {
    set_trigger(camera, plan.settings.trigger);
  } else if (arv_camera_is_frame_rate_available(camera, nullptr) != 0) {
    arv_camera_set_frame_rate(camera, has_trigger ? 0 : plan.rate_hz, nullptr);
  }
  attempt("set a continuous acquisition", {},
          [&](GError** error) { arv_camera_set_acquisition_mode(camera, ARV_ACQUISITION_MODE_CONTINUOUS, error); });
}

void check_image(ArvCamera* camera, const CameraPlan& plan) {
  gint width = 0;
  gint height = 0;
  ArvPixelFormat format = 0;
  attempt("read the camera's region", {},
          [&](GError** error) { arv_camera_get_region(camera, nullptr, nullptr, &width, &height, error); });
  attempt("read the pixel format", {}, [&](GError** error) { format = arv_camera_get_pixel_format(camera, error); });
  const Sensor& sensor = plan.sensor;
  if (std::cmp_equal(width, sensor.raw_width()) && std::cmp_equal(height, sensor.raw_rows()) &&
      carries(format, pixel_format_for(sensor)))
    return;
  const char* name = arv_camera_get_pixel_format_as_string(camera, nullptr);
  throw InputError(fmt::format("with the features {}, the camera gives {} × {} {}, but the sensor needs {} × {} {}",
                               plan.settings.features, width, height, name != nullptr ? name : "pixels",
                               sensor.raw_width(), sensor.raw_rows(), pixels_name(sensor)),
                   R"(in "camera.features", put binning first, and leave out the size and the pixel format)");
}

void check_rate(ArvCamera* camera, const CameraPlan& plan, Notices& notices) {
  const double rate_hz =
      arv_camera_is_frame_rate_available(camera, nullptr) != 0 ? arv_camera_get_frame_rate(camera, nullptr) : 0;
  if (std::abs(rate_hz / plan.rate_hz - 1) <= 0.01) return;
  notices.post(fmt::format(R"(the camera {}, not the configured {:g} Hz; change "rate_hz", or shorten the exposure)",
                           rate_hz > 0 ? fmt::format("runs at {:g} Hz", rate_hz) : "keeps a rate of its own",
                           plan.rate_hz));
}

// The user's features are set twice. First, since a region counts binned pixels, and a trigger rules out a rate; one
// that needs the region or the rate may fail then. And last, so that they prevail.
void set_up(ArvCamera* camera, const CameraPlan& plan, Notices& notices) {
  // A trigger that an earlier run has left on is not one that was asked for.
  if (arv_camera_is_frame_rate_available(camera, nullptr) != 0) arv_camera_clear_triggers(camera, nullptr);
  set_pixel_format(camera, plan);
  set_features(camera, plan, nullptr);
  set_region(camera, plan);
  const bool was_triggered = !plan.settings.trigger.empty() || is_triggered(camera);
  set_timing(camera, plan, was_triggered);
  attempt("set the features " + plan.settings.features, "arv-tool-0.8 lists a camera's features",
          [&](GError** error) { set_features(camera, plan, error); });
  check_image(camera, plan);
  if (was_triggered) return;
  is_triggered(camera) ? arv_camera_set_frame_rate(camera, 0, nullptr) : check_rate(camera, plan, notices);
}

void point_stream(ArvDevice* device, const CameraPlan& plan, const net::Address& stream) {
  const std::size_t mtu = net::route_to(plan.address).mtu;
  if (plan.settings.packet_bytes > mtu) {
    throw InputError(
        fmt::format("packets of {} bytes do not fit the link's MTU of {}", *plan.settings.packet_bytes, mtu),
        R"(lower "camera.packet_bytes", or raise the MTU with ip link)");
  }
  const auto write = [&](const std::string& what, std::uint32_t address, std::uint32_t value) {
    attempt("set the stream's " + what, {},
            [&](GError** error) { arv_device_write_register(device, address, value, error); });
  };
  const auto read_setting = [&] {
    guint32 setting = 0;
    attempt("read the stream's packet size", {},
            [&](GError** error) { arv_device_read_register(device, bootstrap::packet_bytes, &setting, error); });
    return setting;
  };
  const std::uint32_t setting = read_setting();
  const auto bytes =
      plan.settings.packet_bytes.value_or(std::min(setting & UINT16_MAX, static_cast<std::uint32_t>(mtu)));
  constexpr std::uint32_t big_endian_flag = 1U << 29;
  constexpr std::uint32_t kept_flags = 0x7fff'0000 & ~big_endian_flag;  // The top bit would fire a test packet.
  write(fmt::format("packet size to {}", bytes), bootstrap::packet_bytes, (setting & kept_flags) | bytes);
  if (plan.sensor.pixel_type == PixelType::u16 && plan.sensor.packing() == Packing::none &&
      !plan.settings.is_big_endian && (read_setting() & big_endian_flag) != 0) {
    throw InputError("the camera insists on sending the high byte of each pixel first",
                     R"(set "camera.big_endian" to true)");
  }
  write("address", bootstrap::stream_host, get_big_endian<std::uint32_t>(stream.host(), 0));
  write("port", bootstrap::stream_port, stream.port());
}

}  // namespace

struct CameraControl::Handles {
  Object<ArvDevice> device;
  Object<ArvCamera> camera;
};

CameraControl::CameraControl(const CameraPlan& plan, const net::Address& stream, Notices& notices)
    : address_(plan.address), handles_(std::make_unique<Handles>()) {
  attempt("open the camera", {}, [&](GError** error) {
    handles_->device.reset(arv_gv_device_new(to_glib(stream).get(), to_glib(address_).get(), error));
  });
  if (!is_held()) {
    throw Error("another program controls the camera", "close it; one that was killed lets go after a few seconds");
  }
  attempt("read the camera's description", {},
          [&](GError** error) { handles_->camera.reset(arv_camera_new_with_device(handles_->device.get(), error)); });
  ArvCamera* camera = handles_->camera.get();
  arv_camera_stop_acquisition(camera, nullptr);  // One that still runs has its size locked.
  set_up(camera, plan, notices);
  point_stream(handles_->device.get(), plan, stream);
  attempt("start the acquisition", {}, [&](GError** error) { arv_camera_start_acquisition(camera, error); });
}

CameraControl::~CameraControl() {
  try {
    if (!ask_stream_port(address_, insistent_attempts)) {
      std::thread([gone = std::move(handles_)] {}).detach();  // Aravis would retry for seconds to say goodbye.
    } else if (is_held()) {
      arv_camera_stop_acquisition(handles_->camera.get(), nullptr);
      arv_device_write_register(handles_->device.get(), bootstrap::stream_port, 0, nullptr);
    }
  } catch (const std::exception&) {
    handles_.reset();  // The camera stops by itself without its heartbeat.
  }
}

bool CameraControl::is_held() const {
  return arv_gv_device_is_controller(reinterpret_cast<ArvGvDevice*>(handles_->device.get())) != 0;
}

}  // namespace tau0::gige
