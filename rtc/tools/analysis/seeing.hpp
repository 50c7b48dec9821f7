// Estimates r0, the outer scale and the seeing, with their errors and their part of the page.
#pragma once

#include "rtc/tools/analysis/stefcal.hpp"

namespace tau0::analysis {

struct CalibratedSensor {
  const SensorCovariance* covariance;
  std::optional<SubapertureGains> gains;
};

/// Throws InputError, which says why, unless enough turbulence has passed the sensor for its statistics to mean
/// anything.
void require_turbulence(const SensorCovariance& sensor);

/// The sensors have one geometry. Throws InputError if their slopes give no r0.
void report_seeing(const Loop& loop, std::span<const CalibratedSensor> sensors, Results& results);

}  // namespace tau0::analysis
