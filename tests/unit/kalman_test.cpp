// One mode's Kalman filter, designed from made-up telemetry and judged in a closed loop on other telemetry.
#include "rtc/tools/prediction/kalman.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <random>

#include "rtc/base/algebra/riccati.hpp"
#include "rtc/base/error.hpp"
#include "tests/support/testing.hpp"

namespace tau0::prediction::kalman_test {
namespace {

using Series = std::vector<double>;

constexpr double rate_hz = 1000;
constexpr std::size_t settling_frames = 2000;

/// Its rms is about 5, and its offset 30.
Series turbulence(std::size_t frames, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  Series series(frames);
  double velocity = 0;
  double position = 0;
  for (double& value : series) {
    velocity = 0.98 * velocity + 0.01 * normal(random);
    position = 0.995 * position + velocity;
    value = 30 + position;
  }
  return series;
}

Series white_noise(std::size_t frames, double rms, unsigned seed) {
  std::mt19937 random(1000 + seed);
  std::normal_distribution<double> normal;
  Series series(frames);
  for (double& value : series) value = rms * normal(random);
  return series;
}

/// A sinusoid if it has no damping.
Series vibration(std::size_t frames, const VibrationLine& line, unsigned seed = 0) {
  const double frequency = 2 * std::numbers::pi * line.frequency_hz / rate_hz;
  const std::complex<double> pole = std::polar(std::exp(-line.damping * frequency), frequency);
  Series series = white_noise(frames, line.rms * std::sqrt(2 * std::max(1 - std::norm(pole), 0.0)), 1000 + seed);
  std::complex<double> state = std::polar(std::numbers::sqrt2 * line.rms, static_cast<double>(seed));
  for (double& value : series) {
    state = pole * state + std::complex<double>(0, value);
    value = state.real();
  }
  return series;
}

Series operator+(Series sum, const Series& other) {
  for (std::size_t n = 0; n < sum.size(); ++n) sum[n] += other[n];
  return sum;
}

struct Loop {
  double delay = 2;
  double noise_rms = 0.03;
  double sensor_gain = 1;

  /// The true residual's rms. The law gets the measured residual and the mirror's position, and gives the command.
  template <class Law>
  [[nodiscard]] double residual(const Series& disturbance, Law law) const {
    const Series noise = white_noise(disturbance.size(), noise_rms, 99);
    const auto whole = static_cast<std::size_t>(delay);
    const double fraction = delay - std::floor(delay);
    Series commands(disturbance.size());
    double sum = 0;
    for (std::size_t n = whole + 1; n < disturbance.size(); ++n) {
      const double mirror = (1 - fraction) * commands[n - whole] + fraction * commands[n - whole - 1];
      const double left = disturbance[n] - mirror;
      commands[n] = law(sensor_gain * left + noise[n], mirror);
      if (n >= settling_frames) sum += left * left;
    }
    return std::sqrt(sum / static_cast<double>(disturbance.size() - settling_frames));
  }

  [[nodiscard]] double best_integrator(const Series& disturbance) const {
    double best = std::numeric_limits<double>::infinity();
    for (int step = 0; step < 50; ++step) {
      const double gain = 0.01 * std::pow(1.1, step);
      double command = 0;
      best = std::fmin(best, residual(disturbance, [&](double seen, double) { return command += gain * seen; }));
    }
    return best;
  }

  template <class T = double>
  [[nodiscard]] double kalman(const Series& disturbance, const KalmanFilter& filter) const {
    std::vector<T> state(filter.gain.size());
    std::vector<T> next(state.size());
    return residual(disturbance, [&](double seen, double mirror) {
      T command = 0;
      for (std::size_t i = 0; i < state.size(); ++i) {
        next[i] = static_cast<T>(filter.gain[i]) * static_cast<T>(seen + mirror);
        for (std::size_t j = 0; j < state.size(); ++j) next[i] += static_cast<T>(filter.transition(i, j)) * state[j];
        command += static_cast<T>(filter.prediction[i]) * next[i];
      }
      state.swap(next);
      return static_cast<double>(command);
    });
  }

  [[nodiscard]] double rejection_db(const VibrationLine& line, const KalmanFilter& filter) const {
    return 20 * std::log10(line.rms / Loop{delay, 0}.kalman(vibration(4000, line, 5), filter));
  }

  [[nodiscard]] KalmanFilter design(const Series& disturbance, std::size_t most_lines = 4) const {
    const std::vector<Series> runs{disturbance + white_noise(disturbance.size(), noise_rms, 1)};
    const auto filter = design_kalman(runs, rate_hz, delay, most_lines);
    REQUIRE(filter);
    REQUIRE(filter->gain.size() <= 12);
    return *filter;
  }
};

bool has_line(const KalmanFilter& filter, const VibrationLine& line, double rms_tolerance = 0.1) {
  return std::ranges::any_of(filter.lines, [&](const VibrationLine& found) {
    return std::abs(found.frequency_hz / line.frequency_hz - 1) < 0.01 &&
           std::abs(found.rms / line.rms - 1) < rms_tolerance;
  });
}

TEST_SUITE("kalman") {
  TEST_CASE("the Riccati equation's solution is a fixed point of the filter's recursion") {
    algebra::Dense dynamics(2, 2);
    dynamics.values = {1, 1, -0.1, 0.9};
    algebra::Dense information(2, 2);
    information(0, 0) = 1.0 / 4;
    algebra::Dense drive(2, 2);
    drive.values = {0.01, 0.002, 0.002, 0.03};
    const auto covariance = algebra::solve_riccati(dynamics, information, drive);
    REQUIRE(covariance);
    algebra::Dense updated = *covariance;
    const algebra::View first_row(covariance->row(0), 2);
    algebra::add_product(updated, first_row.transposed(), first_row, -1 / ((*covariance)(0, 0) + 4));
    algebra::add_product(drive, algebra::product(dynamics, updated), algebra::transposed(dynamics));
    for (std::size_t i = 0; i < 4; ++i) CHECK(std::abs(drive.values[i] - covariance->values[i]) < 1e-12);
    CHECK_FALSE(algebra::solve_riccati(algebra::identity(2), information, drive));  // It cannot see one random walk.
  }

  TEST_CASE("two lines at 5 times the integrator's residual are cut by 25 dB, and by 15 dB after they drift by 1%") {
    for (const double delay : {1.0, 2.0, 2.5}) {
      for (const std::size_t frames : {1500U, 30000U}) {
        CAPTURE(delay);
        CAPTURE(frames);
        const Loop loop{delay};
        const Series later = turbulence(10000, 2);
        const double integrator = loop.best_integrator(later);
        const VibrationLine low{48, 0, 5 * integrator};
        const VibrationLine high{131, 0, 5 * integrator};
        const KalmanFilter filter =
            loop.design(turbulence(frames, 1) + vibration(frames, low) + vibration(frames, high));
        CHECK(filter.lines.size() == 2);
        CHECK(std::abs(filter.noise_rms / loop.noise_rms - 1) < 0.2);
        for (const VibrationLine& line : {low, high}) {
          CHECK(has_line(filter, line));
          CHECK(loop.rejection_db(line, filter) > 25);
          CHECK(loop.rejection_db({0.99 * line.frequency_hz, 0, 1}, filter) > 15);
          CHECK(loop.rejection_db({1.01 * line.frequency_hz, 0, 1}, filter) > 15);
        }
        CHECK(loop.kalman(later + vibration(10000, low, 3) + vibration(10000, high, 4), filter) < 1.3 * integrator);
      }
    }
  }

  TEST_CASE("plain turbulence gives no line, and less residual than the best integrator") {
    unsigned seed = 0;
    for (const double delay : {1.0, 2.0, 3.5, 8.0}) {
      for (const double noise_rms : {0.0, 0.03, 1.0}) {
        CAPTURE(delay);
        CAPTURE(noise_rms);
        const Loop loop{delay, noise_rms};
        const KalmanFilter filter = loop.design(turbulence(10000, ++seed));
        const Series later = turbulence(10000, 100);
        CHECK(filter.lines.empty());
        CHECK(loop.kalman(later, filter) < loop.best_integrator(later));
      }
    }
  }

  TEST_CASE("it finds lines that are close together, slow, or near the Nyquist frequency") {
    const std::vector<VibrationLine> lines{{48, 0, 1}, {50, 0, 0.7}, {6, 0, 10}, {480, 0, 0.5}};
    Series disturbance = turbulence(30000, 1);
    for (const VibrationLine& line : lines) disturbance = disturbance + vibration(30000, line);
    const Loop loop;
    const KalmanFilter filter = loop.design(disturbance);
    for (const VibrationLine& line : lines) {
      CAPTURE(line.frequency_hz);
      CHECK(has_line(filter, line));
      CHECK(loop.rejection_db(line, filter) > 20);
    }
    for (const std::size_t most_lines : {0U, 2U})
      CHECK(loop.design(disturbance, most_lines).lines.size() == most_lines);
  }

  TEST_CASE("it measures a line's damping") {
    for (const double damping : {0.01, 0.05}) {
      const VibrationLine line{70, damping, 1};
      const KalmanFilter filter = Loop{}.design(turbulence(30000, 1) + vibration(30000, line));
      REQUIRE(filter.lines.size() == 1);
      CHECK(has_line(filter, line, 0.2));
      CHECK(std::abs(filter.lines[0].damping / damping - 1) < 0.3);
    }
  }

  TEST_CASE("without noise, the loop still passes an offset, runs in f32, and bears a wrong sensor gain") {
    for (const double delay : {1.0, 2.5, 8.0}) {
      CAPTURE(delay);
      const auto disturbance = [](unsigned seed) {
        return turbulence(10000, seed) + vibration(10000, {20, 0, 2}, seed) + vibration(10000, {230, 0.002, 0.1}, seed);
      };
      const Loop loop{delay, 0};
      const KalmanFilter filter = loop.design(disturbance(1));
      CHECK(loop.kalman(Series(4000, 1), filter) < 1e-6);
      const double residual = loop.kalman(disturbance(2), filter);
      const Series offset = disturbance(2) + Series(10000, 1000 * residual);
      CHECK(loop.kalman<float>(offset, filter) < 1.01 * residual);
      for (const double gain : {0.75, 1.25}) CHECK(Loop{delay, 0, gain}.kalman(offset, filter) < 2 * residual);
      for (int step = 0; step < 25; ++step) {
        // The residual is the input less the delayed prediction.
        CHECK(loop.rejection_db({10.0 + 20 * step, 0, 1}, filter) > -20 * std::log10(1 + most_kalman_gain));
      }
    }
  }

  TEST_CASE("the unit does not matter, nor do jumps between runs") {
    const VibrationLine line{48, 0, 1};
    const Series later = turbulence(10000, 50) + vibration(10000, line);
    const double residual = Loop{}.kalman(later, Loop{}.design(turbulence(10000, 1) + vibration(10000, line)));
    for (const double unit : {1e-9, 1e6}) {
      std::vector<Series> runs;
      for (const unsigned frames : {900U, 0U, 3000U, 1U, 700U, 2000U, 50U, 1500U}) {
        runs.push_back(turbulence(frames, frames) + vibration(frames, line, frames) +
                       white_noise(frames, 0.03, frames) + Series(frames, frames));
        algebra::scale(runs.back(), unit);
      }
      const auto filter = design_kalman(runs, rate_hz, 2, 4);
      REQUIRE(filter);
      CHECK(has_line(*filter, {48, 0, unit}));
      CHECK(Loop{}.kalman(later, *filter) < 1.1 * residual);
    }
  }

  TEST_CASE("telemetry that is constant, short or not finite gives nothing") {
    const auto fits = [](const std::vector<Series>& runs) { return design_kalman(runs, rate_hz, 2, 4).has_value(); };
    CHECK_FALSE(fits({}));
    CHECK_FALSE(fits({Series(3000, 7)}));
    CHECK_FALSE(fits({turbulence(400, 1)}));
    CHECK_FALSE(fits(std::vector(100, turbulence(100, 1))));
    Series series = turbulence(3000, 1);
    CHECK(fits({series}));
    CHECK_THROWS_AS(design_kalman({&series, 1}, rate_hz, 0.5, 4), Error);
    CHECK_THROWS_AS(design_kalman({&series, 1}, 0, 2, 4), Error);
    for (const double bad : {std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity()}) {
      series[2000] = bad;
      CHECK_FALSE(fits({series}));
    }
  }
}

}  // namespace
}  // namespace tau0::prediction::kalman_test
