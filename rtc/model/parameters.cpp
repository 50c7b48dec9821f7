#include "rtc/model/parameters.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <string>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {
namespace {

void require(bool condition, const std::string& need) {
  if (!condition) throw InputError(need);
}

void require_size(std::span<const float> values, std::size_t size, const std::string& name) {
  require(values.size() == size,
          name + " has " + std::to_string(values.size()) + " values, but needs " + std::to_string(size));
}

void require_array(std::span<const float> values, std::size_t size, const std::string& name) {
  require_size(values, size, name);
  require(first_non_finite(values) == size, name + " must be finite");
}

/// All that a key's row says.
void validate_key(const System& system, const Parameters& parameters, const LiveKey& key) {
  switch (key.row->storage) {
    case Storage::scalar: return key.check_number(key.row->get(parameters, key.entry));
    case Storage::matrix:
      return require(
          parameters.matrix &&
              key.shape(system, 0) == KeyRow::Axes{parameters.matrix->outputs(), parameters.matrix->slopes()},
          "the matrix must be " + std::to_string(system.output_count()) + " × " + std::to_string(system.slope_count()));
    case Storage::none: return;
    case Storage::array:
    case Storage::actuator_array:
    case Storage::shared_array: break;
  }
  const std::span<const float> values = key.stored(parameters);
  if (values.empty() && key.row->may_be_empty) return;
  // A shared array is too large to be looked through for each set.
  (key.row->storage == Storage::shared_array ? require_size : require_array)(
      values, key.stored_size(system, values.size()), key.text());
  if (key.row->type != ValueType::per_mode) return;
  for (const float value : values) key.check_number(value);
}

void validate_centroider(const Sensor& sensor, const SensorCalibration& calibration) {
  require(!uses_spot(sensor.centroider) || !calibration.spot.empty(), sensor.name + " needs a spot");
  if (sensor.centroider == Centroider::weighted)
    require(std::ranges::min(calibration.spot) >= 0, sensor.name + ".spot must not be negative");
  if (sensor.centroider == Centroider::brightest) {
    require(calibration.brightest > 0 && calibration.brightest <= sensor.window_pixels(),
            sensor.name + ".brightest must be from 1 to the pixels of a window");
  }
}

void validate_thresholds(const System& system, std::size_t index, const SensorCalibration& calibration) {
  const Sensor& sensor = system.sensors[index];
  require(std::ranges::all_of(calibration.window_thresholds, [](float level) { return level >= 0; }),
          sensor.name + ".window_thresholds must not be negative");
  const auto is_bad = [&](std::uint32_t pixel) { return calibration.is_bad(pixel); };
  require(sensor.background_pixels.empty() || !std::ranges::all_of(sensor.background_pixels, is_bad),
          sensor.name + ".bad_pixels leaves no pixel for the background");
  const bool has_plugin = std::ranges::count(system.plugins, std::optional(index), &Plugin::sensor) > 0;
  require(!has_plugin || (!calibration.thresholds_windows() && sensor.background_pixels.empty()),
          sensor.name + " is measured by a plug-in, which gets no background, peak_share or window_thresholds");
}

void validate_limits(const System& system, const Parameters& parameters) {
  for (const MirrorLaw& law : parameters.laws) {
    const std::size_t count = law.neighbours.size() / neighbour_sides;
    const auto is_actuator = [&](float b) { return b >= 0 && b < static_cast<float>(count); };
    require(std::ranges::all_of(law.neighbours, is_actuator), "each neighbour must be an actuator");
  }
  const ActuatorLimits limits(system, parameters);
  const std::vector<float> safe_shape = shape_at_start(system, parameters);
  for (std::size_t a = 0; a < safe_shape.size(); ++a) {
    const auto is_within = [&](float value) { return value >= limits.low[a] && value <= limits.high[a]; };
    if (is_within(parameters.offset[a]) && is_within(safe_shape[a]) && limits.low[a] < limits.high[a] &&
        std::max(-limits.low[a], limits.high[a]) <= parameters.limit[a])
      continue;
    require(is_within(parameters.offset[a]), "each offset must be within its limit");
    require(is_within(safe_shape[a]), "each safe shape must be within its limit");
    throw InputError("each range must rise, and lie within its limit");
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (const auto excess = coupled_excess(parameters.law(m), system.part_of(m, std::span(safe_shape))))
      throw InputError("in a safe shape, " + *excess);
  }
}

void validate_mirrors(const System& system, const Parameters& parameters) {
  const std::size_t actuators = system.actuator_count();
  const std::span<const float> limits = parameters.limit;
  require(std::ranges::min(limits) >= std::numeric_limits<float>::min(), "each limit must be above 0");
  if (!parameters.max_step.empty()) {
    const auto is_usable = [](float step, float limit) { return step == 0 || step >= limit * least_step_share / 2; };
    require(std::ranges::equal(parameters.max_step, limits, is_usable), "max_step is too small for its limit");
  }
  validate_limits(system, parameters);
  if (const auto& resumption = parameters.resumption) {
    require_array(resumption->command, actuators, "the command to resume from");
    const std::size_t states = std::min<std::size_t>(resumption->state.size() / actuators, history_depth);
    require_array(resumption->state, states * actuators, "the state to resume from");
    const std::size_t modes = std::min<std::size_t>(resumption->modes.size() / system.output_count(), history_depth);
    require_array(resumption->modes, modes * system.modes, "the modes to resume from");
  }
}

void validate_laws(const System& system, const Parameters& parameters) {
  for (const MirrorLaw& law : parameters.laws) require(law.denominator[0] == 1, "each denominator must start with 1");
  for (const SensorCalibration& sensor : parameters.sensors)
    require(sensor.denominator[0] == 1, "each denominator must start with 1");
  const PseudoOpenLoop& polc = parameters.pseudo_open_loop;
  require(!polc.interaction || polc.product, "the interaction matrix has not been multiplied out");
  require(!polc.product || polc.product->size() == system.output_count() * system.actuator_count(),
          "pseudo open-loop control needs a product of outputs × actuators");
  check_replacement(system, parameters);
  const Predictor& predictor = parameters.predictor;
  require(!predictor.weights || (predictor.product && (predictor.start || !predictor.states)),
          "the predictor's derived arrays are missing");
  require(!predictor.weights || !predictor.states ||
              predictor.start->size() == size_of(system, predictor).states * system.output_count(),
          "the predictor's start does not fit its states");
}

void validate_disturbance(const System& system, const Disturbance& disturbance) {
  if (!disturbance.sequence) return;
  const std::size_t rows = disturbance.sequence->size() / system.actuator_count();
  require(rows > 0 && rows <= system.max_disturbance_rows,
          "a disturbance may have 1 to " + std::to_string(system.max_disturbance_rows) + " rows");
  require(rows * disturbance.repeat <= INT32_MAX, "a disturbance may last 2³¹ − 1 frames");
}

}  // namespace

std::span<const float> Matrix::rows(std::size_t first_output, std::span<float> room) const {
  if (reader_) {
    reader_(first_output, room);
  } else if (slope_stride_ == 1) {
    return stored().subspan(first_output * slopes_, room.size());
  } else {
    for (std::size_t i = 0; i < slopes_; ++i) {
      for (std::size_t row = 0; row < room.size() / slopes_; ++row) room[row * slopes_ + i] = at(first_output + row, i);
    }
  }
  return room;
}

std::vector<float> SensorCalibration::moved_reference() const {
  std::vector<float> moved = reference;
  for (std::size_t i = 0; i < ncpa_slopes.size(); ++i) moved[i] += ncpa_slopes[i];
  for (std::size_t i = 0; i < truth_offset.size(); ++i) moved[i] += truth_offset[i];
  return moved;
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
  with_context("parameters refused", [&] {
    const auto fits_mirrors = [&](const auto& list) { return list.empty() || list.size() == system.mirrors.size(); };
    require(parameters.sensors.size() == system.sensors.size(), "each sensor needs one calibration");
    require(fits_mirrors(parameters.laws), "each mirror needs one law");
    require(fits_mirrors(parameters.safety.shapes), "each mirror needs a safe shape, or an empty one");
    require(parameters.modal.blocks.size() == system.blocks.size(), "each block needs its settings");
    require(parameters.offsets.size() == system.offsets.size(), "each offset channel needs a shape");
    const auto has_values = [](const auto& values, const Plugin& plugin) {
      return values.size() == plugin.parameters.size();
    };
    require(std::ranges::equal(parameters.plugins, system.plugins, has_values), "each plug-in needs its parameters");
    for (const LiveKey& key : stored_keys(system)) validate_key(system, parameters, key);
    // What depends on more than one key.
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      validate_centroider(system.sensors[s], parameters.sensors[s]);
      validate_thresholds(system, s, parameters.sensors[s]);
    }
    validate_mirrors(system, parameters);
    validate_laws(system, parameters);
    require(system.modes == 0 || (parameters.modal.basis && parameters.modal.inverse),
            "modal control needs a basis and its inverse");
    check_shared_modes(system, parameters);
    validate_disturbance(system, parameters.disturbance);
  });
}

void validate_values(const Matrix& matrix) {
  require_array(matrix.stored(), matrix.stored().size(), "parameters refused: the matrix");
}

Parameters in_force(Parameters parameters) {
  if (!parameters.lost_sensor || !parameters.leaves_out(*parameters.lost_sensor)) return parameters;
  const PreparedMatrix& prepared = parameters.sensors[*parameters.lost_sensor].without;
  parameters.matrix = prepared.matrix;
  parameters.pseudo_open_loop.product = prepared.product;
  parameters.predictor.is_enabled = false;
  return parameters;
}

bool has_history(const System& system, const Parameters& parameters) noexcept {
  const auto is_plain = [](const Mirror& mirror) { return !mirror.removes_piston && !mirror.offloaded_mirror; };
  const auto is_standard = [](const MirrorLaw& law) { return law.is_integrator() && law.gain == 1 && law.is_closed; };
  return parameters.mode != LoopMode::reconstruct &&
         (system.modes > 0 || parameters.pseudo_open_loop.product || replaces_filter(system, parameters) ||
          !std::ranges::all_of(system.mirrors, is_plain) || !std::ranges::all_of(parameters.laws, is_standard));
}

}  // namespace tau0
