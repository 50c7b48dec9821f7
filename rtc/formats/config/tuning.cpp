#include "rtc/formats/config/tuning.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/centroider.hpp"
#include "rtc/formats/config/laws.hpp"

namespace tau0 {
namespace {

void read_calibration(const JsonNode& node, const Sensor& sensor, const SlopeConvention& convention,
                      SensorCalibration& calibration) {
  const WantedShape frame{{sensor.height, sensor.width}, "height × width"};
  if (const auto dark = node.find("dark")) calibration.dark = read_array_or_number(*dark, frame);
  if (const auto flat = node.find("flat")) calibration.flat = read_array_or_number(*flat, frame);
  if (const auto reference = node.find("reference"))
    calibration.reference = read_reference(*reference, sensor, convention);
  if (const auto threshold = node.find("threshold")) calibration.threshold = static_cast<float>(threshold->number());
  if (const auto flux = node.find("min_flux")) calibration.min_flux = static_cast<float>(flux->number_from(0));
  read_centroider_tuning(node, sensor, calibration);
}

float toward_zero(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, 0.0F) : nearest;
}

/// One mirror's part of a parameter set.
class MirrorReader {
 public:
  MirrorReader(JsonNode node, const System& system, std::size_t mirror, const ActuatorAxes& axes,
               Parameters& parameters)
      : node_(std::move(node)),
        axes_(axes.of_mirror(mirror)),
        first_(system.first_actuator(mirror)),
        parameters_(parameters),
        safe_shape_(parameters.safety.shapes.at(mirror)) {}

  void read() {
    if (const auto stated = node_.find("limit"))
      std::ranges::fill(own(parameters_.limit), toward_zero(stated->positive()));
    read_shape("offset", own(parameters_.offset));
    read_user_offset();
    read_step();
    if (const auto shape = node_.find("safe_shape")) safe_shape_.resize(shape->is_null() ? 0 : axes_.count());
    if (!safe_shape_.empty()) read_shape("safe_shape", safe_shape_);
  }

 private:
  [[nodiscard]] std::span<float> own(std::vector<float>& all) const {
    return std::span(all).subspan(first_, axes_.count());
  }
  [[nodiscard]] float limit() const { return parameters_.limit[first_]; }

  /// One step of f32 beyond, so that a value which is written like the limit passes.
  [[nodiscard]] bool is_within(float value) const { return std::abs(value) <= std::nextafter(limit(), INFINITY); }

  /// Blames the first of these keys that the document has, or else the limit.
  [[noreturn]] void refuse(std::initializer_list<const char*> keys, const std::string& what, float value,
                           std::size_t actuator) const {
    for (const char* key : keys) {
      const auto node = node_.find(key);
      if (!node) continue;
      const std::string found = node->is_text() ? node->text() + " has" : "found";
      node->fail(fmt::format("{} {} for actuator {}, but needs to stay within the limit of ±{:g}",
                             keys.size() > 1 ? what + " comes to" : found, value, actuator, limit()));
    }
    node_.at("limit").fail(fmt::format("found {:g}, but {} is {} for actuator {}", limit(), what, value, actuator));
  }

  void read_shape(const char* key, std::span<float> values) const {
    if (const auto node = node_.find(key)) std::ranges::copy(read_mirror_shape(*node, axes_), values.begin());
    for (std::size_t a = 0; a < values.size(); ++a) {
      if (!is_within(values[a])) refuse({key}, key, values[a], a);
      values[a] = std::clamp(values[a], -limit(), limit());
    }
  }

  void read_user_offset() const {
    if (const auto node = node_.find("user_offset"))
      std::ranges::copy(read_mirror_shape(*node, axes_), own(parameters_.user_offset).begin());
    for (std::size_t a = 0; a < axes_.count(); ++a) {
      const float base = parameters_.base(first_ + a);
      if (!is_within(base)) refuse({"user_offset", "offset"}, "offset + user_offset", base, a);
    }
  }

  void read_step() const {
    const auto node = node_.find("max_step");
    if (node) std::ranges::fill(own(parameters_.max_step), node->is_null() ? 0 : toward_zero(node->positive()));
    const float step = parameters_.max_step[first_];
    if (step == 0 || step >= toward_zero(0.999 * least_step_share * limit())) return;
    (node ? *node : node_.at("limit"))
        .fail(fmt::format("max_step is {:g}, but needs to be at least a millionth of the limit of {:g}", step, limit()),
              "f32 cannot take smaller steps");
  }

  JsonNode node_;
  ActuatorAxes axes_;
  std::size_t first_;
  Parameters& parameters_;
  std::vector<float>& safe_shape_;
};

void read_count(const JsonNode& section, const char* key, std::int64_t least, std::int64_t most, std::uint32_t& count) {
  if (const auto node = section.find(key)) count = static_cast<std::uint32_t>(node->whole(least, most));
}

void read_safety(const JsonNode& node, Parameters& parameters) {
  read_count(node, "ramp_frames", 0, INT32_MAX, parameters.ramp_frames);
  read_count(node, "saturated_frames", 0, INT32_MAX, parameters.safety.saturated_frames);
  read_count(node, "unsent_frames", 0, INT32_MAX, parameters.safety.unsent_frames);
  if (const auto share = node.find("saturated_share")) {
    if (share->number() < 0 || share->number() >= 1) share->expected("a share from 0 to below 1, such as 0.1 for 10%");
    parameters.safety.saturated_share = share->number();
  }
}

void read_disturbance(const JsonNode& node, const ActuatorAxes& axes, Disturbance& disturbance) {
  if (const auto sequence = node.find("sequence")) {
    disturbance = {sequence->is_null()
                       ? nullptr
                       : std::make_shared<const std::vector<float>>(read_mirror_shapes(*sequence, axes))};
  }
  if (!disturbance.sequence) {
    for (const char* key : {"first_frame", "repeat"}) {
      if (const auto spare = node.find(key)) spare->fail("there is no disturbance.sequence to play");
    }
    return;
  }
  const auto rows = static_cast<std::int64_t>(disturbance.sequence->size() / axes.count());
  read_count(node, "first_frame", 0, UINT32_MAX, disturbance.first_frame);
  read_count(node, "repeat", 1, INT32_MAX / rows, disturbance.repeat);
}

}  // namespace

Parameters default_parameters(const System& system) {
  const std::vector<float> zeros(system.actuator_count());
  Parameters parameters{.limit = zeros, .offset = zeros, .user_offset = zeros, .max_step = zeros};
  for (const Sensor& sensor : system.sensors) {
    parameters.sensors.push_back({{},
                                  std::vector<float>(sensor.pixel_count()),
                                  std::vector<float>(sensor.pixel_count(), 1),
                                  std::vector<float>(sensor.slope_count())});
  }
  parameters.safety.shapes.resize(system.mirrors.size());
  return parameters;
}

void read_tuning(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& parameters) {
  if (const auto controller = root.find("controller")) {
    if (const auto gain = controller->find("gain")) parameters.gain = gain->number_from(0);
    if (const auto leak = controller->find("leak")) parameters.leak = leak->number_within(0, 1);
  }
  if (const auto safety = root.find("safety")) read_safety(*safety, parameters);
  const auto sensors = root.at("sensors").items(system.sensors.size(), system.sensors.size());
  for (std::size_t s = 0; s < sensors.size(); ++s)
    read_calibration(sensors[s], system.sensors[s], conventions.references[s], parameters.sensors[s]);
  const auto mirrors = root.at("mirrors").items(system.mirrors.size(), system.mirrors.size());
  for (std::size_t m = 0; m < mirrors.size(); ++m)
    MirrorReader(mirrors[m], system, m, conventions.actuators, parameters).read();
  read_laws(root, system, parameters);
  if (const auto node = root.find("disturbance"))
    read_disturbance(*node, conventions.actuators, parameters.disturbance);
}

}  // namespace tau0
