// Finds another controller's law, with whichever matrix explains its commands best, and puts it in tau0's form.
#pragma once

#include "rtc/tools/analysis/law_fit.hpp"

namespace tau0::analysis {

constexpr double known_law_misfit = 0.05;  ///< With more, a fit only tells the sign and the shift.
constexpr double usual_truncation = 0.02;  ///< Of the largest singular value, for an interaction matrix's inverse.

/// x = (1 − leak)·x − gain·matrix·s, or its IIR filter. The slopes are in the files' order.
struct OutsideLaw {
  LawFit fit;
  algebra::Dense matrix;
  double gain = 0;
  double leak = 0;
  MirrorLaw filter;
  ModalControl modal;  ///< Its gains and leaks, if x is the file's modes.

  /// Actuators × slopes, with the modes' gains.
  [[nodiscard]] algebra::Dense zonal_matrix(const algebra::Dense& basis) const;
  /// A leaky integrator decays towards the flat, so its constant term tells that. Empty if it cannot.
  [[nodiscard]] std::vector<double> implied_flat(std::vector<double> mean, const algebra::Dense& basis) const;
};

/// Throws InputError if the commands do not follow from the slopes.
OutsideLaw find_law(const Sample& sample, const OutsideTelemetry& telemetry, const TelemetryOptions& options);

/// For each slope, its place among x, y, x, y… of its sensor.
std::vector<std::size_t> interleaved_places(const OutsideTelemetry& telemetry);
/// A matrix as it is, and with its slopes interleaved or parted.
std::array<algebra::Dense, 3> in_each_order(const OutsideTelemetry& telemetry, const algebra::Dense& rows);

bool has_values(const algebra::Dense& matrix);
/// To that of a fit to f32, so that modes with one law get the same numbers.
double to_fit_precision(double value);

}  // namespace tau0::analysis
