// The centroiders of docs/conventions.md, written plainly and in double precision.
#pragma once

#include <span>

#include "rtc/model/parameters.hpp"

namespace tau0 {

struct ReferenceCentroid {
  double flux = 0;  ///< What is held against `min_flux`. The rest counts only if the window is lit.
  double x = 0;
  double y = 0;
};

/// Of a window's calibrated pixels, which it may change.
ReferenceCentroid reference_centroid(const Sensor& sensor, const SensorCalibration& calibration,
                                     std::size_t subaperture, std::span<double> pixels) noexcept;

}  // namespace tau0
