// Estimates each subaperture's gain: the diagonal G that brings G·D·Gᵀ nearest to the measured covariance M of nearby
// slopes, where D is that of turbulence.
//
// StEFCal's alternating updates find it in the plain norm. That shows dead and reversed subapertures, but the few large
// eddies of a run leave it 10 to 20% off. A second set of alternating updates weights the misfit with D's inverse, so
// that the many small eddies count as much as those.
#pragma once

#include "rtc/tools/analysis/results.hpp"
#include "rtc/tools/analysis/sensor_covariance.hpp"

namespace tau0::analysis {

struct SubapertureGains {
  std::vector<Estimate> gains;      ///< Those of the good subapertures have a mean of 1.
  std::vector<std::string> faults;  ///< For each subaperture: "dead", "reversed", "weak", "strong", "noisy", or empty.
  double scatter = 0;               ///< The rms of the good gains about 1,
  double error = 0;                 ///< and of their errors.
};

/// Throws InputError if the slopes are not correlated as those of turbulence are.
SubapertureGains solve_gains(const SensorCovariance& sensor);

}  // namespace tau0::analysis
