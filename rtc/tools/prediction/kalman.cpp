#include "rtc/tools/prediction/kalman.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "rtc/base/algebra/riccati.hpp"
#include "rtc/base/error.hpp"
#include "rtc/tools/prediction/kalman_identification.hpp"

namespace tau0::prediction {
namespace lqg {
namespace {

using Complex = std::complex<double>;

constexpr double unpenalised_gain = 2.5;
constexpr double frequency_drift = 0.01;
constexpr double least_filter_damping = 0.001;
constexpr double least_offset_rate = 0.003;  // A slower pole would add up the rounding errors of f32.
constexpr double worthwhile_share = 0.01;    // Of the residual's variance, for a resonance's two states.

/// An exposure sees a blend of two commands.
struct Delay {
  double whole = 0;
  double fraction = 0;

  [[nodiscard]] Complex response(Complex one_frame) const {
    return std::pow(one_frame, whole) * (1 - fraction + fraction * one_frame);
  }
  /// The factor that undoes it for a state with this pole. The blend all but cancels a line near the Nyquist frequency,
  /// and the factor makes up for only so much of that.
  [[nodiscard]] Complex advance(Complex pole) const {
    const Complex factor = 1.0 / response(1.0 / pole);
    return factor * std::min(1.0, unpenalised_gain / std::abs(factor));
  }
};

/// A has a 2 × 2 block for the turbulence, and a rotation for each resonance. C sums the blocks' first states.
struct StateSpace {
  algebra::Dense dynamics;
  std::vector<double> gain;
  std::vector<double> prediction;

  /// From y to the prediction.
  [[nodiscard]] Complex response(Complex delay) const {
    Complex predicted = 0;  // For an innovation of 1, as is the next.
    Complex measured = 1;
    for (std::size_t i = 0, j = 1; j < gain.size(); i += 2, j += 2) {
      const Complex upper = 1.0 - dynamics(i, i) * delay;
      const Complex lower = 1.0 - dynamics(j, j) * delay;
      const Complex determinant = upper * lower - dynamics(i, j) * dynamics(j, i) * delay * delay;
      const Complex inverse = std::conj(determinant) / std::norm(determinant);
      const Complex first = (lower * gain[i] + dynamics(i, j) * gain[j] * delay) * inverse;
      const Complex second = (upper * gain[j] + dynamics(j, i) * gain[i] * delay) * inverse;
      predicted += prediction[i] * first + prediction[j] * second;
      measured += first - gain[i];
    }
    return predicted * std::conj(measured) / std::norm(measured);
  }

  /// (I − K·C)·A.
  [[nodiscard]] algebra::Dense transition() const {
    algebra::Dense update = algebra::identity(gain.size());
    for (std::size_t i = 0; i < gain.size(); ++i) {
      for (std::size_t j = 0; j < gain.size(); j += 2) update(i, j) -= gain[i];
    }
    return algebra::product(update, dynamics);
  }
};

std::optional<StateSpace> steady_state(const Model& model, const Delay& delay) {
  const std::size_t order = 2 + 2 * model.resonances.size();
  const double slowing = model.velocity_pole();
  StateSpace filter{algebra::Dense(order, order),
                    std::vector<double>(order),
                    {1, (1 - delay.advance(slowing).real()) / (1 - slowing)}};
  algebra::Dense& dynamics = filter.dynamics;
  algebra::Dense drive(order, order);
  dynamics(0, 0) = dynamics(0, 1) = 1;
  dynamics(1, 1) = slowing;
  double static_power = model.noise.value;
  for (std::size_t i = 2, j = 3; j < order; i += 2, j += 2) {
    const Resonance& resonance = model.resonances[i / 2 - 1];
    const Complex pole = resonance.pole();
    dynamics(i, i) = dynamics(j, j) = pole.real();
    dynamics(i, j) = -pole.imag();
    dynamics(j, i) = pole.imag();
    drive(j, j) = resonance.drive.value;
    const Complex advance = delay.advance(pole);
    filter.prediction.insert(filter.prediction.end(), {advance.real(), -advance.imag()});
    static_power += resonance.power(pole, 1);
  }
  drive(0, 0) = model.position_drive.value + least_offset_rate * least_offset_rate * static_power;
  drive(1, 1) = model.velocity_drive.value;
  algebra::scale(drive.values, 1 / model.noise.value);

  algebra::Dense sensor(1, order);
  for (std::size_t i = 0; i < order; i += 2) sensor(0, i) = 1;
  const auto covariance = algebra::solve_riccati(dynamics, algebra::gram(sensor), drive);
  if (!covariance) return std::nullopt;
  filter.gain = algebra::product(sensor, *covariance).values;
  algebra::scale(filter.gain, 1 / (1 + algebra::dot(filter.gain, sensor.values)));
  return filter;
}

/// Judges a model by what its filter leaves of the measured spectrum, when each line also drifts to either side.
class PredictionError {
 public:
  PredictionError(const Spectrum& spectrum, const Model& model, Delay delay) : delay_(delay) {
    std::vector<double> lines;
    for (const Resonance& one : model.resonances) {
      if (is_line(one, spectrum)) lines.push_back(one.frequency.value);
    }
    for (const Bin& bin : spectrum.bins) {
      const auto drifts = [&](double line) { return is_near(line, bin.frequency, spectrum); };
      const int reach = std::ranges::any_of(lines, drifts) ? 1 : 0;
      for (int side = -reach; side <= reach; ++side) {
        const Complex one_frame = std::polar(1.0, -bin.frequency * (1 + side * frequency_drift));
        points_.push_back({one_frame, delay.response(one_frame), std::sqrt(bin.share * bin.power / (2 * reach + 1))});
      }
    }
  }

  /// Their sum of squares is the variance of the measured residual, times a penalty for gains that are too high.
  std::vector<double> operator()(const Model& model) const {
    const auto filter = steady_state(model, delay_);
    if (!filter) return {};
    std::vector<double> residuals;
    residuals.reserve(3 * points_.size());
    std::vector<double> excesses;
    excesses.reserve(points_.size());
    for (const Point& point : points_) {
      const Complex response = filter->response(point.one_frame);
      const Complex left = point.rms * (1.0 - point.loop_delay * response);
      residuals.insert(residuals.end(), {left.real(), left.imag()});
      excesses.push_back(std::max(std::sqrt(std::norm(response)) - unpenalised_gain, 0.0));
    }
    algebra::scale(excesses, 0.3 * std::sqrt(sum_of_squares(residuals)));
    residuals.insert(residuals.end(), excesses.begin(), excesses.end());
    return residuals;
  }

  /// Raises the model's noise until its filter's gain is nowhere above `limit`.
  std::optional<StateSpace> limit_gain(Model& model, double limit, double factor) const {
    for (; model.noise.value < model.noise.most; model.noise.value *= factor) {
      auto filter = steady_state(model, delay_);
      const auto is_within = [&](const Point& point) { return std::abs(filter->response(point.one_frame)) <= limit; };
      if (filter && std::ranges::all_of(points_, is_within)) return filter;
    }
    return std::nullopt;
  }

 private:
  struct Point {
    Complex one_frame;
    Complex loop_delay;
    double rms = 0;
  };

  Delay delay_;
  std::vector<Point> points_;
};

/// Tunes the model on the prediction error, and returns that. The model that fits the spectrum is not the best one once
/// the gain is limited, nor for a spectrum that it can only approximate.
double refine(Model& model, const Spectrum& spectrum, const PredictionError& error) {
  for (Resonance& one : model.resonances) {
    // The drift in the prediction error takes the place of the least width.
    if (is_line(one, spectrum)) one.decay.least = least_filter_damping * one.frequency.value;
  }
  error.limit_gain(model, most_kalman_gain, 3);
  return fit(model, std::cref(error), {0, 1e-3, 15});
}

}  // namespace
}  // namespace lqg

std::optional<KalmanFilter> design_kalman(std::span<const std::vector<double>> runs, double rate_hz,
                                          double delay_frames, std::size_t most_lines) {
  if (!(rate_hz > 0 && delay_frames >= 1 && std::isfinite(rate_hz + delay_frames))) {
    throw Error(
        fmt::format("a Kalman filter needs a positive frame rate and a delay of 1 frame or more, not {} Hz and {}",
                    rate_hz, delay_frames));
  }
  const auto spectrum = lqg::measure_spectrum(runs);
  if (!spectrum) return std::nullopt;
  const lqg::Model identified = lqg::identify(*spectrum, most_lines);
  const double noise = std::max(identified.noise.value - lqg::added_noise, 0.0);
  const lqg::PredictionError error(*spectrum, identified, {std::floor(delay_frames), std::fmod(delay_frames, 1)});
  lqg::Model model = identified;
  double variance = lqg::refine(model, *spectrum, error);

  std::vector<VibrationLine> lines;
  const double worthwhile = lqg::worthwhile_share * std::max(variance - noise, 0.1 * variance);
  for (std::size_t i = model.resonances.size(); i-- > 0;) {
    lqg::Model smaller = model;
    smaller.resonances.erase(smaller.resonances.begin() + static_cast<std::ptrdiff_t>(i));
    const double without = lqg::sum_of_squares(error(smaller));
    const lqg::Resonance& one = identified.resonances[i];
    if (without < variance + worthwhile) {
      model = smaller;
      variance = without;
    } else if (lqg::is_line(one, *spectrum)) {
      const double natural = std::hypot(one.frequency.value, one.decay.value);
      lines.push_back({one.frequency.value * rate_hz / (2 * std::numbers::pi), one.decay.value / natural,
                       spectrum->unit * std::sqrt(one.variance())});
    }
  }
  std::ranges::sort(lines, std::greater{}, &VibrationLine::rms);

  const auto filter = error.limit_gain(model, 0.97 * most_kalman_gain, 1.2);  // The peak may lie between two bins.
  if (!filter) return std::nullopt;
  std::vector<double> next(filter->gain.size());
  for (std::size_t i = 0; i < next.size(); i += 2)
    std::ranges::transform(next, filter->dynamics.row(i), next.begin(), std::plus());
  return KalmanFilter{
      filter->transition(), filter->gain, filter->prediction, lines, spectrum->unit * std::sqrt(noise), next};
}

}  // namespace tau0::prediction
