#include "rtc/tools/analysis/loop_response.hpp"

#include <cmath>
#include <numbers>
#include <random>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/algebra/stability.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t response_points = 2048;  // Several across the narrowest notch.
constexpr double full_turn = 2 * std::numbers::pi;

Polynomial times(const Polynomial& left, const Polynomial& right) {
  Polynomial result(left.size() + right.size() - 1);
  for (std::size_t i = 0; i < left.size(); ++i) {
    for (std::size_t j = 0; j < right.size(); ++j) result[i + j] += left[i] * right[j];
  }
  return result;
}

Polynomial plus(Polynomial left, const Polynomial& right, double weight) {
  left.resize(std::max(left.size(), right.size()));
  for (std::size_t i = 0; i < right.size(); ++i) left[i] += weight * right[i];
  return left;
}

template <class Number>
Number value_at(const Polynomial& polynomial, Number inverse_z) {
  Number sum = 0;
  for (std::size_t i = polynomial.size(); i-- > 0;) sum = sum * inverse_z + polynomial[i];
  return sum;
}

Polynomial delayed_numerator(const Dynamics& dynamics) {
  const double whole = std::floor(dynamics.delay_frames);
  Polynomial delay(static_cast<std::size_t>(whole));
  delay.insert(delay.end(), {1 + whole - dynamics.delay_frames, dynamics.delay_frames - whole});
  return times(dynamics.filter.numerator, delay);
}

std::complex<double> response_at(const Polynomial& numerator, const Polynomial& denominator, double cycles) {
  const auto inverse_z = std::polar(1.0, -full_turn * cycles);
  return value_at(numerator, inverse_z) / value_at(denominator, inverse_z);
}

}  // namespace

Filter Filter::of(const MirrorLaw& law, double leak) {
  Filter filter{{law.numerator.begin(), law.numerator.end()}, {law.denominator.begin(), law.denominator.end()}};
  algebra::scale(std::span(filter.denominator).subspan(1), 1 - leak);
  return filter;
}

Filter Filter::with(const Notch& notch) const {
  const double angle = full_turn * notch.cycles;
  const double radius = 1 - notch.damping;
  const Polynomial zeros{std::cos(notch.lead), -radius * std::cos(notch.lead - angle)};
  const Polynomial poles{1, -2 * radius * std::cos(angle), radius * radius};
  return {plus(times(numerator, poles), times(denominator, zeros), notch.strength), times(denominator, poles)};
}

Filter Filter::rounded() const {
  Filter result = *this;
  for (Polynomial* polynomial : {&result.numerator, &result.denominator}) {
    for (double& value : *polynomial) value = static_cast<float>(value);
  }
  return result;
}

double Filter::leak() const {
  constexpr double step = 1e-4;
  const auto at = [&](double leak) { return value_at(denominator, 1 / (1 - leak)); };
  if (at(0) <= 0) return 0;
  for (int steps = 1; steps * step < 0.5; ++steps) {
    const double leak = steps * step;
    if (at(leak) <= 0) return leak - step * at(leak) / (at(leak) - at(leak - step));
  }
  return 0;
}

std::complex<double> Dynamics::open_loop(double cycles) const {
  return response_at(delayed_numerator(*this), filter.denominator, cycles);
}

LoopResponse::LoopResponse(const Dynamics& dynamics)
    : delayed_(delayed_numerator(dynamics)), denominator_(dynamics.filter.denominator) {
  for (std::size_t i = 0; i < response_points; ++i) {
    const auto inverse_z = std::polar(1.0, -full_turn * (static_cast<double>(i) + 0.5) / (2 * response_points));
    const std::complex<double> above = value_at(delayed_, inverse_z);
    const std::complex<double> below = value_at(denominator_, inverse_z);
    open_loop_.push_back(above / below);
    rounding_gain_ += 1 / std::norm(below + least_gain * above) / response_points;
  }
}

double LoopResponse::reject(double gain, std::span<double> channels) const {
  std::ranges::fill(channels, 0);
  const std::size_t per_channel = response_points / (channels.size() - 1);
  double most = 0;
  std::size_t i = 0;
  for (std::size_t channel = 0; channel < channels.size(); ++channel) {
    const std::size_t end = std::min(response_points, channel * per_channel + per_channel / 2);
    const auto count = static_cast<double>(end - i);
    for (; i < end; ++i) {
      const double left = 1 / std::norm(1.0 + gain * open_loop_[i]);
      channels[channel] += left / count;
      most = std::max(most, left);
    }
  }
  return algebra::is_stable(plus(denominator_, delayed_, gain)) ? 1 / std::sqrt(most) : 0;
}

double LoopResponse::injection(double gain, std::span<const double> channels) const {
  const std::size_t per_channel = response_points / (channels.size() - 1);
  double sum = 0;
  for (std::size_t channel = 0; channel + 1 < channels.size(); ++channel) {
    const std::complex<double> loop = gain * open_loop_[channel * per_channel];
    sum += channels[channel] * (std::norm(loop) - 1) / std::norm(1.0 + loop);
  }
  return sum;
}

double LoopResponse::rejection(double gain, double cycles) const {
  return 1 / std::norm(1.0 + gain * response_at(delayed_, denominator_, cycles));
}

// Each term of the denominator is rounded, and the loop's poles filter that round-off noise.
bool LoopResponse::is_well_conditioned() const {
  constexpr double rounding = 3e-8;
  constexpr double most_share = 3e-3;
  return rounding * std::sqrt(algebra::dot(denominator_, denominator_) * rounding_gain_) < most_share;
}

double switching_transient(const Filter& from, const Filter& to, double gain, double delay_frames) {
  constexpr std::size_t runs = 64;
  constexpr std::size_t run_frames = 16;
  constexpr std::size_t frames_after = 8 * run_frames;
  const auto delay = static_cast<std::size_t>(std::lround(delay_frames));
  const std::size_t first = std::max<std::size_t>(delay, history_depth);
  const std::size_t change = first + 4 * run_frames;
  std::minstd_rand random(1);  // Seeded, so that the same telemetry gives the same design.
  std::vector<double> squares(frames_after / run_frames);
  for (std::size_t run = 0; run < runs; ++run) {
    std::vector<double> errors(change + frames_after);
    std::vector<double> states(errors.size());
    for (std::size_t n = first; n < errors.size(); ++n) {
      const Filter& filter = n < change ? from : to;
      errors[n] = (random() > std::minstd_rand::max() / 2 ? 1 : -1) + states[n - delay];
      for (std::size_t k = 0; k < filter.numerator.size(); ++k) states[n] -= gain * filter.numerator[k] * errors[n - k];
      for (std::size_t k = 1; k < filter.denominator.size(); ++k) states[n] -= filter.denominator[k] * states[n - k];
      if (n >= change) squares[(n - change) / run_frames] += errors[n] * errors[n] / (runs * run_frames);
    }
  }
  return std::sqrt(std::ranges::max(squares));
}

}  // namespace tau0::analysis
