#include "rtc/model/parameters.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"

namespace tau0 {
namespace {

void require(bool condition, const std::string& need) {
  if (!condition) throw InputError("parameters refused: " + need);
}

void require_array(std::span<const float> values, std::size_t size, const std::string& name) {
  require(values.size() == size,
          name + " has " + std::to_string(values.size()) + " values, but needs " + std::to_string(size));
  require(first_non_finite(values) == size, name + " must be finite");
}

void validate_sensor(const Sensor& sensor, const SensorCalibration& calibration) {
  require_array(calibration.dark, sensor.pixel_count(), sensor.name + ".dark");
  require_array(calibration.flat, sensor.pixel_count(), sensor.name + ".flat");
  require_array(calibration.reference, sensor.slope_count(), sensor.name + ".reference");
  require(std::isfinite(calibration.threshold), sensor.name + ".threshold must be finite");
  require(std::isfinite(calibration.min_flux) && calibration.min_flux >= 0,
          sensor.name + ".min_flux must be finite and at least 0");
  if (uses_spot(sensor.centroider)) {
    const std::size_t spots = calibration.spot.size() > sensor.window_pixels() ? sensor.subapertures.size() : 1;
    require_array(calibration.spot, spots * sensor.window_pixels(), sensor.name + ".spot");
  }
  if (sensor.centroider == Centroider::weighted)
    require(std::ranges::min(calibration.spot) >= 0, sensor.name + ".spot must not be negative");
  if (sensor.centroider == Centroider::brightest) {
    require(calibration.brightest > 0 && calibration.brightest <= sensor.window_pixels(),
            sensor.name + ".brightest must be from 1 to the pixels of a window");
  }
}

void require_within(std::span<const float> values, std::span<const float> limits, const std::string& name) {
  require_array(values, limits.size(), name);
  require(std::ranges::equal(values, limits, [](float value, float limit) { return std::abs(value) <= limit; }),
          "each " + name + " must be within its limit");
}

void validate_mirrors(const System& system, const Parameters& parameters) {
  const std::size_t actuators = system.actuator_count();
  const std::span<const float> limits = parameters.limit;
  require_array(limits, actuators, "limit");
  require(std::ranges::min(limits) >= std::numeric_limits<float>::min(), "each limit must be above 0");
  require_within(parameters.offset, limits, "offset");
  if (!parameters.user_offset.empty()) require_array(parameters.user_offset, actuators, "user_offset");
  if (!parameters.max_step.empty()) {
    require_array(parameters.max_step, actuators, "max_step");
    const auto is_usable = [](float step, float limit) { return step == 0 || step >= limit * least_step_share / 2; };
    require(std::ranges::equal(parameters.max_step, limits, is_usable), "max_step is too small for its limit");
  }
  const auto& shapes = parameters.safety.shapes;
  require(shapes.empty() || shapes.size() == system.mirrors.size(), "each mirror needs a safe shape, or an empty one");
  for (std::size_t m = 0; m < shapes.size(); ++m) {
    if (!shapes[m].empty())
      require_within(shapes[m], limits.subspan(system.first_actuator(m), system.mirrors[m].actuators), "safe shape");
  }
  if (const auto& resumption = parameters.resumption) {
    require_array(resumption->command, actuators, "the command to resume from");
    const std::size_t states = std::min<std::size_t>(resumption->state.size() / actuators, history_depth);
    require_array(resumption->state, states * actuators, "the state to resume from");
  }
}

void validate_laws(const System& system, const Parameters& parameters) {
  require(parameters.laws.empty() || parameters.laws.size() == system.mirrors.size(), "each mirror needs one law");
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    const MirrorLaw law = parameters.law(m);
    for (const std::vector<float>* side : {&law.numerator, &law.denominator})
      require_array(*side, std::clamp<std::size_t>(side->size(), 1, history_depth + 1), mirror.name + "'s filter");
    require(law.denominator[0] == 1, mirror.name + ".denominator must start with 1");
    const std::size_t relieved = mirror.relieves ? system.mirrors.at(*mirror.relieves).actuators : 0;
    require_array(law.offload, mirror.actuators * relieved, mirror.name + ".offload.matrix");
    require(law.offload_gain >= 0 && law.offload_gain <= 1, mirror.name + ".offload.gain must be from 0 to 1");
  }
  const PseudoOpenLoop& pseudo = parameters.pseudo_open_loop;
  require(pseudo.delay_frames >= 1 && pseudo.delay_frames <= history_depth,
          "the delay must be from 1 to " + std::to_string(history_depth) + " frames");
  require(!pseudo.interaction || pseudo.product, "the interaction matrix has not been multiplied out");
  require(!pseudo.product || pseudo.product->size() == system.actuator_count() * system.actuator_count(),
          "pseudo open-loop control needs a product of actuators × actuators");
}

void validate_disturbance(const System& system, const Disturbance& disturbance) {
  if (!disturbance.sequence) return;
  const std::size_t rows = disturbance.sequence->size() / system.actuator_count();
  require(rows > 0 && rows <= system.most_disturbance_rows,
          "a disturbance may have 1 to " + std::to_string(system.most_disturbance_rows) + " rows");
  require(disturbance.sequence->size() == rows * system.actuator_count(), "a disturbance needs whole rows");
  require(disturbance.repeat > 0 && rows * disturbance.repeat <= INT32_MAX, "a disturbance may last 2³¹ − 1 frames");
}

}  // namespace

std::span<const float> Matrix::rows(std::size_t first_actuator, std::span<float> room) const {
  if (reader_) {
    reader_(first_actuator, room);
  } else if (slope_stride_ == 1) {
    return stored().subspan(first_actuator * slopes_, room.size());
  } else {
    for (std::size_t i = 0; i < slopes_; ++i) {
      for (std::size_t row = 0; row < room.size() / slopes_; ++row)
        room[row * slopes_ + i] = at(first_actuator + row, i);
    }
  }
  return room;
}

TAU0_WIDE_VECTORS std::size_t first_non_finite(std::span<const float> values) noexcept {
  // A loop without an early exit vectorises, which matters for a matrix of gigabytes.
  constexpr std::size_t block = 4096;
  for (std::size_t first = 0; first < values.size(); first += block) {
    std::uint32_t carries = 0;  // One more than the largest exponent carries into the sign.
    for (const float value : values.subspan(first, std::min(block, values.size() - first))) {
      carries |= (std::bit_cast<std::uint32_t>(value) & 0x7f80'0000U) + 0x0080'0000U;
    }
    if (carries >> 31 == 0) continue;
    while (is_finite(values[first])) ++first;
    return first;
  }
  return values.size();
}

void validate(const System& system, const Parameters& parameters) {
  require(parameters.sensors.size() == system.sensors.size(), "each sensor needs one calibration");
  for (std::size_t s = 0; s < system.sensors.size(); ++s) validate_sensor(system.sensors[s], parameters.sensors[s]);

  const std::size_t actuators = system.actuator_count();
  const std::size_t slopes = system.slope_count();
  require(parameters.matrix && parameters.matrix->actuators() == actuators && parameters.matrix->slopes() == slopes,
          "the matrix must be " + std::to_string(actuators) + " × " + std::to_string(slopes));

  require(parameters.gain >= 0 && parameters.gain <= std::numeric_limits<float>::max(),
          "gain must be finite and at least 0");
  require(parameters.leak >= 0 && parameters.leak <= 1, "leak must be from 0 to 1");
  validate_mirrors(system, parameters);
  validate_laws(system, parameters);
  validate_disturbance(system, parameters.disturbance);
}

void validate_values(const Matrix& matrix) {
  require_array(matrix.stored(), matrix.stored().size(), "the matrix");
}

bool has_history(const System& system, const Parameters& parameters) noexcept {
  const auto is_plain = [](const Mirror& mirror) { return !mirror.removes_piston && !mirror.relieves; };
  return parameters.mode != LoopMode::reconstruct &&
         (parameters.pseudo_open_loop.product || !std::ranges::all_of(system.mirrors, is_plain) ||
          !std::ranges::all_of(parameters.laws, &MirrorLaw::is_integrator));
}

float usable_step(const Parameters& parameters, std::size_t actuator) noexcept {
  if (parameters.max_step.empty() || parameters.max_step[actuator] == 0) return std::numeric_limits<float>::infinity();
  const float limit = parameters.limit[actuator];
  return std::nextafter(parameters.max_step[actuator] - (limit - std::nextafter(limit, 0.0F)) / 2, 0.0F);
}

std::vector<float> with_safe_shapes(const System& system, const Safety& safety, std::vector<float> command) {
  for (std::size_t m = 0; m < safety.shapes.size(); ++m)
    std::ranges::copy(safety.shapes[m], &command[system.first_actuator(m)]);
  return command;
}

}  // namespace tau0
