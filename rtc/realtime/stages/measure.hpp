// The measure stage: slopes for each type of wavefront sensor. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/calibrate.hpp"
#include "rtc/realtime/stages/centroider.hpp"

namespace tau0 {

/// Turns the centroids of Shack-Hartmann subapertures into slopes.
template <Lanes L>
class CentroidSlopes {
 public:
  /// It loads the references, so an engine that makes it before it reads the pixels overlaps the two waits.
  TAU0_DEVICE CentroidSlopes(const BandWork& work, std::uint32_t first) noexcept
      : reference_x_(L::load(work.reference + first)),
        reference_y_(L::load(work.reference + work.subapertures + first)),
        floor_(L::load(work.floors + first)),
        work_(work),
        first_(first) {}

  TAU0_DEVICE void store(const Centroid<L>& centroid, std::uint32_t count) const noexcept {
    const auto lit = centroid.flux > floor_;
    // A dark window's slopes are −0, which adds nothing and marks it in the telemetry.
    const Floats x = -L::keep(lit, -(centroid.x - reference_x_));
    const Floats y = -L::keep(lit, -(centroid.y - reference_y_));
    const Floats weight = L::taint(L::taint(L::taint(L::keep(lit, L::splat(1)), centroid.flux), x), y);
    L::store_first(work_.slopes + first_, x, count);
    L::store_first(work_.slopes + work_.subapertures + first_, y, count);
    L::store_first(work_.weights + first_, weight, count);
    L::store_first(work_.fluxes + first_, centroid.flux, count);
  }

 private:
  using Floats = typename L::Floats;

  Floats reference_x_;
  Floats reference_y_;
  Floats floor_;
  const BandWork& work_;
  std::uint32_t first_;
};

/// For the sensors without windows. `calibrated(shift)` gives the pixel that lies so far behind each subaperture's own.
template <Lanes L, class Pixel, class Calibrated>
TAU0_DEVICE void measure_pixels(const BandWork& work, std::uint32_t first, std::uint32_t count,
                                Calibrated calibrated) noexcept {
  using Floats = typename L::Floats;
  const auto store = [&](Floats slope, Floats weight) {
    L::store_first(work.slopes + first, slope, count);
    L::store_first(work.weights + first, weight, count);
    L::store_first(work.fluxes + first, weight, count);
  };
  switch (work.sensor->type) {
    case SensorType::shack_hartmann: return;
    case SensorType::pyramid: {
      const Floats a = calibrated(work.sensor->pupil_shift[0]);
      const Floats b = calibrated(work.sensor->pupil_shift[1]);
      const Floats c = calibrated(work.sensor->pupil_shift[2]);
      const Floats d = calibrated(work.sensor->pupil_shift[3]);
      L::store_first(work.slopes + work.subapertures + first, (c - a) + (d - b), count);
      return store((b - a) + (d - c), (a + b) + (c + d));
    }
    case SensorType::pixels: {
      const Floats pixel = calibrated(0);
      return store(pixel, pixel);
    }
    case SensorType::slopes: {
      const Pixel* given = reinterpret_cast<const Pixel*>(work.pixels) + work.subaperture_pixel[first];
      const Floats slope = L::load_pixels(given) - L::load(work.reference + first);
      return store(slope, L::taint(L::splat(1), slope));
    }
  }
}

}  // namespace tau0
