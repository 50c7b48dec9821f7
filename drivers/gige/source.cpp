// The gige:// source: a datagram source, and a thread that keeps the camera streaming to it.
#include <utility>

#include "drivers/datagram/datagram_source.hpp"
#include "drivers/gige/control.hpp"
#include "drivers/gige/gige.hpp"
#include "drivers/gige/gvcp.hpp"
#include "drivers/gige/gvsp.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::gige {
namespace {

constexpr std::chrono::milliseconds check_interval{200};
constexpr std::int64_t first_frame_timeout_ns = 3 * ns_per_s;

class GigeSource final : public net::DatagramSource {
 public:
  GigeSource(const CameraPlan& plan, const std::shared_ptr<BlockCount>& common)
      : DatagramSource({net::route_to(plan.address).local, {}, plan.address}, plan.sensor, plan.rate_hz,
                       std::make_unique<Gvsp>(plan.sensor, common)),
        plan_(plan) {}

  void start() override {
    DatagramSource::start();
    try {
      maintain_camera(insistent_attempts);
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      thread_.notices().post(error);
    }
    thread_.start(check_interval, [this] { maintain_camera(1); });
  }

  std::vector<std::string> take_notices() override {
    std::vector<std::string> lines = DatagramSource::take_notices();
    for (std::string& line : thread_.notices().take()) lines.push_back(std::move(line));
    return lines;
  }

 private:
  void maintain_camera(int attempts) {
    if (const std::uint64_t now = activity(); std::exchange(last_activity_, now) != now && control_) return;
    const net::Address stream = bound_address();
    const std::optional<std::uint16_t> port = ask_stream_port(plan_.address, attempts);
    if (!port) throw Error("no camera answers yet", "check its address, cable and power");
    if (!control_ || port != stream.port() || !control_->is_held()) {
      control_.reset();
      control_.emplace(plan_, stream, thread_.notices());
      started_ns_ = now_ns();
      thread_.notices().post("the camera streams to " + stream.numeric());
    } else if (last_activity_ == 0 && now_ns() - started_ns_ > first_frame_timeout_ns) {
      throw Error("the camera was started, but no frame has come",
                  R"(check its trigger, the firewall, and that each switch passes "camera.packet_bytes")");
    }
  }

  CameraPlan plan_;
  std::optional<CameraControl> control_;
  std::uint64_t last_activity_ = 0;
  std::int64_t started_ns_ = 0;
  PeriodicThread thread_;
};

}  // namespace

std::unique_ptr<Source> make_source(const Endpoint& endpoint, const Sensor& sensor, double rate_hz,
                                    const std::shared_ptr<BlockCount>& common) {
  pixel_format_for(sensor, endpoint.camera.pixel_format);
  return std::make_unique<GigeSource>(
      CameraPlan{net::Address(endpoint.address, control_port), sensor, rate_hz, endpoint.camera}, common);
}

}  // namespace tau0::gige
