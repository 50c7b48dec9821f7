#include "kernels/reference/reference_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "kernels/reference/reference_centroids.hpp"

namespace tau0 {
namespace {

/// Commands are f32, so what f32 cannot hold counts as not finite here too.
bool fits_f32(double value) {
  return std::abs(value) <= std::numeric_limits<float>::max();
}

class Measurement {
 public:
  Measurement(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels,
              std::span<double> slopes)
      : sensor_(sensor), calibration_(calibration), pixels_(pixels), slopes_(slopes), window_(sensor.window_pixels()) {}

  Verdict run() {
    bool lit = true;
    switch (sensor_.type) {
      case SensorType::shack_hartmann: lit = shack_hartmann(); break;
      case SensorType::pyramid: lit = normalise(pyramid()); break;
      case SensorType::pixels: lit = normalise(image()); break;
      case SensorType::slopes: upstream(); break;
    }
    Outcome outcome = lit ? Outcome::sent : Outcome::held_dark;
    if (!finite_ || !std::all_of(slopes_.begin(), slopes_.end(), fits_f32)) outcome = Outcome::held_non_finite;
    return {.outcome = outcome, .dark_windows = dark_windows_};
  }

 private:
  [[nodiscard]] double raw(std::size_t index) const {
    double value = 0;
    with_pixel_type(sensor_.pixel_type,
                    [&]<class Pixel>(Pixel) { value = reinterpret_cast<const Pixel*>(pixels_)[index]; });
    return value;
  }

  double calibrated(Point subaperture, Point step) {
    const auto index = static_cast<std::size_t>(subaperture.y + step.y) * sensor_.width +
                       static_cast<std::size_t>(subaperture.x + step.x);
    const double value = (raw(index) - calibration_.dark[index]) * calibration_.flat[index] - calibration_.threshold;
    finite_ = finite_ && fits_f32(value);
    return std::max(value, 0.0);
  }

  bool shack_hartmann() {
    const std::size_t count = sensor_.subapertures.size();
    const auto n = static_cast<std::int32_t>(sensor_.window);
    for (std::size_t i = 0; i < count; ++i) {
      auto pixel = window_.begin();
      for (std::int32_t y = 0; y < n; ++y) {
        for (std::int32_t x = 0; x < n; ++x) *pixel++ = calibrated(sensor_.subapertures[i], {x, y});
      }
      const ReferenceCentroid found = reference_centroid(sensor_, calibration_, i, window_);
      finite_ = finite_ && fits_f32(found.flux);
      const bool lit = found.flux > calibration_.min_flux;
      slopes_[i] = lit ? found.x - calibration_.reference[i] : 0;
      slopes_[count + i] = lit ? found.y - calibration_.reference[count + i] : 0;
      dark_windows_ += lit ? 0 : 1;
    }
    return dark_windows_ < count;
  }

  double pyramid() {
    const std::size_t count = sensor_.subapertures.size();
    double flux = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double a = calibrated(sensor_.subapertures[i], sensor_.pupils[0]);
      const double b = calibrated(sensor_.subapertures[i], sensor_.pupils[1]);
      const double c = calibrated(sensor_.subapertures[i], sensor_.pupils[2]);
      const double d = calibrated(sensor_.subapertures[i], sensor_.pupils[3]);
      slopes_[i] = b + d - a - c;
      slopes_[count + i] = c + d - a - b;
      flux += a + b + c + d;
    }
    return flux;
  }

  double image() {
    double flux = 0;
    for (std::size_t i = 0; i < slopes_.size(); ++i) flux += slopes_[i] = calibrated(sensor_.subapertures[i], {});
    return flux;
  }

  void upstream() {
    for (std::size_t i = 0; i < slopes_.size(); ++i) slopes_[i] = raw(i) - calibration_.reference[i];
  }

  bool normalise(double flux) {
    finite_ = finite_ && fits_f32(flux);
    const double mean = flux / static_cast<double>(sensor_.subapertures.size());
    const bool lit = mean > calibration_.min_flux;
    for (std::size_t i = 0; i < slopes_.size(); ++i)
      slopes_[i] = lit ? slopes_[i] / mean - calibration_.reference[i] : 0;
    return lit;
  }

  const Sensor& sensor_;
  const SensorCalibration& calibration_;
  const std::byte* pixels_;
  std::span<double> slopes_;
  std::vector<double> window_;
  bool finite_ = true;
  std::uint32_t dark_windows_ = 0;
};

}  // namespace

ReferenceModel::ReferenceModel(const System& system)
    : system_(system),
      sensor_verdicts_(system.sensors.size()),
      slopes_(system.slope_count()),
      command_(system.actuator_count()),
      states_(history_depth, command_),
      inputs_(history_depth, command_) {
  std::span<double> rest = slopes_;
  for (const Sensor& sensor : system.sensors) {
    sensor_slopes_.push_back(rest.first(sensor.slope_count()));
    rest = rest.subspan(sensor.slope_count());
  }
}

void ReferenceModel::adopt(const Parameters& parameters) noexcept {
  if (parameters_ == nullptr) std::ranges::copy(shape_at_start(system_, parameters), command_.begin());
  parameters_ = &parameters;
  const std::vector<double> zeros(command_.size());
  const auto settle = [&](const std::vector<double>& state) {
    states_.assign(history_depth, state);
    inputs_.assign(history_depth, zeros);
  };
  if (!std::exchange(has_past_, has_history(system_, parameters))) settle(std::vector(states_[0]));
  if (parameters.mode != LoopMode::closed) closed_frames_ = 0;
  if (const auto& resumption = parameters.resumption) {
    std::ranges::copy(resumption->command, command_.begin());
    if (!resumption->keeps_corrections) settle(zeros);
    std::vector<double> state = zeros;
    for (std::size_t k = 0; k < history_depth; ++k) {
      if (k * state.size() < resumption->state.size())
        std::copy_n(&resumption->state[k * state.size()], state.size(), state.begin());
      states_[k] = state;
    }
    closed_frames_ = resumption->closed_frames;
  }
  if (parameters.mode == LoopMode::open || parameters.mode == LoopMode::parked) settle(zeros);
}

void ReferenceModel::measure(std::size_t sensor, const std::byte* pixels) noexcept {
  sensor_verdicts_[sensor] =
      Measurement(system_.sensors[sensor], parameters_->sensors[sensor], pixels, sensor_slopes_[sensor]).run();
}

Verdict ReferenceModel::judge_sensors() const noexcept {
  const bool is_idle = parameters_->mode == LoopMode::open || parameters_->mode == LoopMode::hold;
  Verdict verdict;
  for (std::size_t s = 0; s < sensor_verdicts_.size(); ++s) {
    const Outcome outcome = sensor_verdicts_[s].outcome;
    if (outcome == Outcome::held_non_finite) return {outcome, static_cast<std::uint8_t>(s)};
    verdict.dark_windows += sensor_verdicts_[s].dark_windows;
    if (outcome == Outcome::held_dark && !is_idle && verdict.sensor == no_sensor) {
      if (parameters_->mode != LoopMode::reconstruct) verdict.outcome = outcome;
      verdict.sensor = static_cast<std::uint8_t>(s);
    }
  }
  return verdict;
}

double ReferenceModel::base(std::size_t actuator, std::uint32_t frame) const noexcept {
  const Parameters& set = *parameters_;
  double sum = set.offset[actuator];
  if (!set.user_offset.empty()) sum += set.user_offset[actuator];
  if (const auto& sequence = set.disturbance.sequence) {
    const std::size_t rows = sequence->size() / command_.size();
    const std::uint32_t played = frame - set.disturbance.first_frame;
    if (played / rows < set.disturbance.repeat) sum += (*sequence)[played % rows * command_.size() + actuator];
  }
  return sum;
}

void ReferenceModel::remove_piston(std::span<double> values) const noexcept {
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    if (!system_.mirrors[m].removes_piston) continue;
    const std::span<double> own = values.subspan(system_.first_actuator(m), system_.mirrors[m].actuators);
    const double piston = std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size());
    for (double& value : own) value -= piston;
  }
}

std::vector<double> ReferenceModel::correction() const {
  const Parameters& set = *parameters_;
  const std::size_t actuators = command_.size();
  std::vector<double> slopes = slopes_;
  std::vector<double> result(actuators);
  const PseudoOpenLoop& pseudo = set.pseudo_open_loop;
  for (std::size_t m = 0; pseudo.product && set.mode == LoopMode::closed && m < system_.mirrors.size(); ++m) {
    if (system_.mirrors[m].relieves) continue;
    const double whole = std::floor(pseudo.delay_frames);
    const std::vector<double>& newer = states_[static_cast<std::size_t>(whole) - 1];
    const std::vector<double>& older = states_[static_cast<std::size_t>(std::ceil(pseudo.delay_frames)) - 1];
    for (std::size_t a = system_.first_actuator(m); a < system_.first_actuator(m + 1); ++a) {
      const double seen = std::lerp(newer[a], older[a], pseudo.delay_frames - whole);
      for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] -= (*pseudo.interaction)[i * actuators + a] * seen;
      result[a] = states_[0][a];
    }
  }
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const std::vector<double>& own = system_.mirrors[m].relieves ? slopes_ : slopes;
    for (std::size_t a = system_.first_actuator(m); a < system_.first_actuator(m + 1); ++a) {
      for (std::size_t i = 0; i < own.size(); ++i) result[a] += set.matrix->at(a, i) * own[i];
    }
  }
  remove_piston(result);
  return result;
}

std::vector<double> ReferenceModel::filtered(std::span<const double> input) const {
  std::vector<double> result(input.size());
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const MirrorLaw law = parameters_->law(m);
    auto entry = law.offload.begin();
    for (std::size_t a = system_.first_actuator(m); a < system_.first_actuator(m + 1); ++a) {
      for (std::size_t k = 0; k < law.numerator.size(); ++k)
        result[a] += law.numerator[k] * (k == 0 ? input[a] : inputs_[k - 1][a]);
      for (std::size_t k = 1; k < law.denominator.size(); ++k)
        result[a] -= (1 - parameters_->leak) * law.denominator[k] * states_[k - 1][a];
      const std::optional<std::size_t> other = system_.mirrors[m].relieves;
      for (std::size_t i = 0; other && i < system_.mirrors[*other].actuators; ++i)
        result[a] += law.offload_gain * *entry++ * states_[0][system_.first_actuator(*other) + i];
    }
  }
  remove_piston(result);
  return result;
}

bool ReferenceModel::move_to(std::vector<double> state, std::uint32_t frame) noexcept {
  const Parameters& set = *parameters_;
  for (std::size_t a = 0; a < state.size(); ++a) {
    double& move = state[a] += base(a, frame);
    if (!fits_f32(move)) return false;
    if (!set.max_step.empty() && set.max_step[a] > 0)
      move = std::clamp(move, command_[a] - set.max_step[a], command_[a] + set.max_step[a]);
    move = std::clamp<double>(move, -set.limit[a], set.limit[a]);
  }
  command_ = std::move(state);
  return true;
}

Verdict ReferenceModel::control(std::uint32_t frame) noexcept {
  const Parameters& set = *parameters_;
  const Verdict not_finite{Outcome::held_non_finite};
  if (set.mode == LoopMode::parked) return {Outcome::held_parked};
  const Verdict verdict = judge_sensors();
  if (verdict.outcome != Outcome::sent) return verdict;
  if (set.mode == LoopMode::open || set.mode == LoopMode::hold)
    return move_to(states_[0], frame) ? verdict : not_finite;

  std::vector<double> input = correction();
  if (!std::ranges::all_of(input, fits_f32)) return not_finite;
  if (set.mode == LoopMode::reconstruct) {
    states_[0] = command_ = input;
    return verdict;
  }
  const double ramp =
      set.ramp_frames > 0 ? std::min(1.0, static_cast<double>(closed_frames_ + 1) / set.ramp_frames) : 1;
  for (double& value : input) value *= -ramp * set.gain;
  if (!move_to(filtered(input), frame)) return not_finite;
  std::vector<double> state = command_;
  for (std::size_t a = 0; a < state.size(); ++a) state[a] -= base(a, frame);
  states_.insert(states_.begin(), std::move(state));
  inputs_.insert(inputs_.begin(), std::move(input));
  states_.pop_back();
  inputs_.pop_back();
  ++closed_frames_;
  return verdict;
}

}  // namespace tau0
