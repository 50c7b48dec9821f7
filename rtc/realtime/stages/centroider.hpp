// The choice among the centroiders of a Shack-Hartmann sensor. Real-time, on the CPU or the GPU.
//
// A centroider is a type with `locate<L>(window, scalars)`, which returns a Centroid. The engine's `window` holds the
// calibrated pixels of a subaperture in each lane, and provides:
//   centre_of_gravity(weigh)   of `weigh(pixel, i)` over the pixels, which are numbered row by row
//   spot(i)                    pixel i of the sensor's `spot`, as weights or as a template
//   brightest_after(n)         the brightest pixel but for n others, or 0 if there are no more
//   correlation_peak()         see centroiders/correlation.hpp
//   filtered_centroid()        see centroiders/matched_filter.hpp
#pragma once

#include "rtc/realtime/stages/centroiders/brightest.hpp"
#include "rtc/realtime/stages/centroiders/centre_of_gravity.hpp"
#include "rtc/realtime/stages/centroiders/correlation.hpp"
#include "rtc/realtime/stages/centroiders/matched_filter.hpp"
#include "rtc/realtime/stages/centroiders/weighted.hpp"

namespace tau0 {

/// Calls `action` with the centroider of that kind.
template <class Action>
TAU0_DEVICE void with_centroider(Centroider kind, Action action) {
  switch (kind) {
    case Centroider::centre_of_gravity: return action(CentreOfGravity{});
    case Centroider::weighted: return action(WeightedCentreOfGravity{});
    case Centroider::brightest: return action(BrightestPixels{});
    case Centroider::correlation: return action(Correlation{});
    case Centroider::matched_filter: return action(MatchedFilter{});
  }
}

}  // namespace tau0
