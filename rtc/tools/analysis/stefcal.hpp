// Each window's gain: the diagonal G that brings G·D·Gᵀ nearest to the measured covariance M of nearby slopes, where D
// is that of turbulence.
//
// StEFCal's alternating updates find it in the plain norm. That tells dead and reversed windows, but the few large
// eddies of a run leave it 10 to 20% off. A second set of alternating updates weights the misfit with D's inverse, so
// that the many small eddies count as much as those.
#pragma once

#include "rtc/tools/analysis/findings.hpp"
#include "rtc/tools/analysis/sensor_covariance.hpp"

namespace tau0::analysis {

struct WindowGains {
  std::vector<Estimate> gains;      ///< Those of the good windows have a mean of 1.
  std::vector<std::string> faults;  ///< For each window: "dead", "reversed", "weak", "strong", "noisy", or empty.
  double scatter = 0;               ///< The rms of the good windows' gains about 1,
  double error = 0;                 ///< and of their errors.
};

/// Throws InputError if the slopes do not hang together as turbulence's do.
WindowGains solve_gains(const SensorCovariance& sensor);

}  // namespace tau0::analysis
