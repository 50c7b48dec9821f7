#include "rtc/tools/doctor/requirements.hpp"

#include <algorithm>

#include "rtc/model/packed/predictor_bank.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0::doctor {
namespace {

constexpr double program_bytes = 50e6;  // Code, stacks and buffers, with room to spare: docs/performance.md.

Scheme scheme_of(const std::string& address) {
  if (address.starts_with("shm://")) return Scheme::shm;
  if (address.starts_with("udp://")) return Scheme::udp;
  if (address.starts_with("gige://")) return Scheme::gige;
  return address.starts_with("rdma://") ? Scheme::rdma : Scheme::none;
}

Camera camera_of(const Sensor& sensor, const Endpoint& source) {
  return {.name = sensor.name,
          .scheme = scheme_of(source.address),
          .address = source.address,
          .allows_gpudirect = source.gpu_direct != GpuDirect::off,
          .frame_bytes = static_cast<double>(sensor.raw_bytes()),
          .ring_bytes = static_cast<double>(FrameRing::bytes_for(sensor.raw_bytes())),
          .packet_bytes = source.camera.packet_bytes};
}

}  // namespace

double Requirements::allowed_us() const noexcept {
  return budget.from == LatencyOrigin::first_pixel ? std::min(period_us(), budget.latency_us) : period_us();
}

double Requirements::ring_bytes(Scheme scheme) const noexcept {
  double bytes = 0;
  for (const Camera& camera : cameras) bytes += camera.scheme == scheme ? camera.ring_bytes : 0;
  return bytes;
}

std::vector<std::string> Requirements::interfaces() const {
  std::vector<std::string> names;
  for (const Camera& camera : cameras) {
    if (camera.interface.empty() || camera.interface == "lo") continue;
    if (std::ranges::count(names, camera.interface) == 0) names.push_back(camera.interface);
  }
  return names;
}

Requirements requirements_of(const Config& config) {
  const System& system = config.system;
  Requirements needs{.rate_hz = system.rate_hz, .budget = config.budget, .precision = system.precision};
  needs.has_shm_sink =
      std::ranges::any_of(config.sinks, [](const Endpoint& sink) { return scheme_of(sink.address) == Scheme::shm; });
  const auto actuators = static_cast<double>(system.actuator_count());
  const auto slopes = static_cast<double>(system.slope_count());
  const auto outputs = static_cast<double>(system.output_count());
  const double plain_matrix = outputs * slopes * sizeof(float);
  const double basis = actuators * system.modes;
  const double product = system.allows_polc ? outputs * actuators * sizeof(float) : 0;
  needs.matrix_bytes = (outputs * slopes + basis) * size_of(system.precision);
  needs.read_bytes = needs.matrix_bytes + (config.parameters.pseudo_open_loop.interaction ? product : 0);

  double tables = 128 * (actuators + slopes) + 3 * sizeof(float) * basis;  // It as read, and its inverse twice.
  double rings = 0;
  double pixel_bytes = 0;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    rings += needs.cameras.emplace_back(camera_of(system.sensors[s], config.sources[s])).ring_bytes;
    pixel_bytes += needs.cameras.back().frame_bytes;
    tables += 4.0 * sizeof(float) * static_cast<double>(system.sensors[s].pixel_count());  // Dark and flat, twice.
  }
  const double interaction = system.allows_polc ? actuators * slopes * sizeof(float) : 0;
  const double least = program_bytes + tables + rings + needs.matrix_bytes + interaction + 2 * product;
  // Only a matrix that is stored by actuators can be packed straight from its file.
  needs.host_bytes = least + (config.conventions.matrix.is_transposed || config.lacks_matrix ? plain_matrix : 0);
  const auto kept = [&](double bytes_a_frame) {
    return std::min(config.telemetry.max_mb * 1e6, 1.5 * config.telemetry.seconds * system.rate_hz * bytes_a_frame);
  };
  const double telemetry = kept(sizeof(float) * (actuators + slopes + 2 * system.modes)) + kept(pixel_bytes / 4);
  // The old matrix, the new one and its upload, and a second bank.
  needs.swap_bytes = least + 3 * plain_matrix + needs.matrix_bytes + 2 * product + telemetry;
  const auto predictor = static_cast<double>(sizeof(float) * predictor_room(system, BandPlan(system, {})));
  needs.gpu_bytes = 2 * (needs.matrix_bytes + product + predictor) + tables + rings;
  return needs;
}

}  // namespace tau0::doctor
