// The model of one mode's disturbance: turbulence, damped resonances and white noise. Time is in frames.
#pragma once

#include <complex>
#include <functional>
#include <numbers>
#include <vector>

#include "rtc/tools/prediction/kalman_spectrum.hpp"

namespace tau0::prediction::lqg {

/// A positive parameter, and the range in which a fit keeps it. By default that of a variance, in the spectrum's unit.
struct Bounded {
  double value = 0;
  double least = 1e-12;
  double most = 1e6;
};

constexpr double highest_frequency = 0.995 * std::numbers::pi;

/// An AR2 process: the real part of a complex state that is multiplied by the pole in each frame.
struct Resonance {
  Bounded frequency;  ///< In radians a frame.
  Bounded decay;      ///< Of the amplitude's logarithm. It is also the line's half width.
  Bounded drive;      ///< The variance that each frame adds to the imaginary part.

  [[nodiscard]] std::complex<double> pole() const { return std::polar(std::exp(-decay.value), frequency.value); }
  [[nodiscard]] double variance() const {
    return drive.value / 2 * (1 / (1 - std::norm(pole())) - (1.0 / (1.0 - pole() * pole())).real());
  }
  /// The PSD, at the frequency at which one frame's delay has this response.
  [[nodiscard]] double power(std::complex<double> at_pole, std::complex<double> delay) const {
    return drive.value * at_pole.imag() * at_pole.imag() /
           (std::norm(1.0 - at_pole * delay) * std::norm(1.0 - std::conj(at_pole) * delay));
  }
};

/// The turbulence is a random walk whose velocity is an AR1 process. Its pole at 1 makes the filter pass a constant.
struct Model {
  Bounded noise;
  Bounded position_drive;
  Bounded velocity_drive;
  Bounded velocity_decay;
  std::vector<Resonance> resonances;  ///< Vibration lines, and the broad peaks of turbulence.

  [[nodiscard]] double velocity_pole() const { return std::exp(-velocity_decay.value); }
  /// The PSD in each bin.
  [[nodiscard]] std::vector<double> power(const std::vector<Bin>& bins) const;
};

/// Gives as many for every model, or none for one that cannot be used.
using Residuals = std::function<std::vector<double>(const Model&)>;

/// A fit ends after so many steps, or after two in a row that each gain less than this much plus this share.
struct Convergence {
  double gain = 0;
  double share = 0;
  int most_steps = 0;
};

/// Lowers the residuals' sum of squares by the Levenberg-Marquardt method, in the logarithms of all parameters, and
/// returns that sum.
double fit(Model& model, const Residuals& residuals, const Convergence& convergence);
/// Infinite if there are none.
double sum_of_squares(const std::vector<double>& residuals);

}  // namespace tau0::prediction::lqg
