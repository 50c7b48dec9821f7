// The centre of gravity (CoG) of Shack-Hartmann windows, summed while they are calibrated. Real-time.
//
// Each column of a window is summed first, and then the columns. Where windows
// lie side by side, the columns of a whole run are summed at once: that wastes no lane, and reads the rows in long
// strides. The order of each sum is the same either way.
//
// Vectors end at the right edge of what they cover, so that the lanes to spare read pixels that came earlier, and never
// ones that the camera is still writing.
#pragma once

#include "kernels/cpu/simd.hpp"
#include "rtc/realtime/stages/measure.hpp"

namespace tau0::cpu {

template <class Isa, class Wide, class Pixel>
class WindowMeasurer {
 public:
  explicit WindowMeasurer(const BandWork& work) noexcept
      : work_(work),
        side_(work.sensor->window),
        width_(work.sensor->width),
        centre_(static_cast<float>(side_ - 1) / 2) {}

  void run(std::uint32_t first, std::uint32_t end) noexcept {
    std::uint32_t run_end = first;
    for (std::uint32_t subaperture = first; subaperture < end; subaperture += lanes) {
      const std::uint32_t count = end - subaperture < lanes ? end - subaperture : lanes;
      Floats fluxes[lanes];   // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
      Floats along_x[lanes];  // NOLINT(*-c-arrays)
      Floats along_y[lanes];  // NOLINT(*-c-arrays)
      for (std::uint32_t lane = 0; lane < lanes; ++lane) {
        if (lane < count && subaperture + lane == run_end) run_end = sum_run(run_end, end);
        const Moments moments = lane < count ? moments_of(work_.subaperture_pixel[subaperture + lane]) : Moments{};
        fluxes[lane] = moments.flux;
        along_x[lane] = moments.x;
        along_y[lane] = moments.y;
      }
      CentroidSlopes<V>(work_, subaperture)
          .store(Centroid<V>::of_moments(V::sum_each(fluxes), V::sum_each(along_x), V::sum_each(along_y)), count);
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::uint32_t lanes = V::lanes;
  static constexpr std::ptrdiff_t longest_run = 1024;  // Pixels.
  static constexpr std::ptrdiff_t lead_pixels = 48;    // The rows are more streams than a processor follows by itself.
  static constexpr std::ptrdiff_t room = longest_run + 2 * Wide::lanes;

  struct Moments {
    Floats flux{};
    Floats x{};
    Floats y{};
  };

  /// The flux and the moment in y of a vector of columns, which start at this pixel.
  template <class Set>
  void sum_columns(std::ptrdiff_t pixel, typename Set::Floats& flux, typename Set::Floats& moment) const noexcept {
    const Calibration<Simd<Set>, Pixel> calibration(work_);
    auto y = Set::splat(-centre_);
    flux = moment = typename Set::Floats{};
    for (std::ptrdiff_t row = 0; row < side_; ++row, y += 1.0F, pixel += width_) {
      __builtin_prefetch(calibration.raw + pixel + lead_pixels);
      __builtin_prefetch(calibration.dark + pixel + lead_pixels);
      __builtin_prefetch(calibration.flat + pixel + lead_pixels);
      const auto p = calibration.at(pixel);
      flux += p;
      moment = Set::fma(p, y, moment);
    }
  }

  /// Sums the columns of the run that starts with this subaperture, unless that stands alone. Returns the run's end.
  std::uint32_t sum_run(std::uint32_t subaperture, std::uint32_t end) noexcept {
    const std::ptrdiff_t left = work_.subaperture_pixel[subaperture];
    std::ptrdiff_t right = left + side_;
    std::uint32_t next = subaperture + 1;
    const std::ptrdiff_t row_end = (left / width_ + 1) * width_;
    for (std::ptrdiff_t corner = 0; next < end; ++next, right = corner + side_) {
      corner = work_.subaperture_pixel[next];
      if (corner >= row_end || corner > right + lanes || corner + side_ > left + longest_run) break;
    }
    is_in_run_ = next > subaperture + 1;
    if (!is_in_run_) return next;
    origin_ = right - room;
    std::ptrdiff_t pixel = right - divide_up<std::ptrdiff_t>(right - left, Wide::lanes) * Wide::lanes;
    Simd<Wide>::store(fluxes_ + (pixel - origin_) - Wide::lanes, typename Wide::Floats{});
    Simd<Wide>::store(moments_ + (pixel - origin_) - Wide::lanes, typename Wide::Floats{});
    for (; pixel < right; pixel += Wide::lanes) {
      typename Wide::Floats flux;
      typename Wide::Floats moment;
      sum_columns<Wide>(pixel, flux, moment);
      Simd<Wide>::store(fluxes_ + (pixel - origin_), flux);
      Simd<Wide>::store(moments_ + (pixel - origin_), moment);
    }
    return next;
  }

  /// A window's sums, still spread over the lanes.
  [[nodiscard]] Moments moments_of(std::ptrdiff_t corner) const noexcept {
    return is_in_run_ ? moments_by<true>(corner) : moments_by<false>(corner);
  }

  /// A loop for each case: in one, the other's pointers would take the registers.
  template <bool IsInRun>
  [[nodiscard]] Moments moments_by(std::ptrdiff_t corner) const noexcept {
    Moments moments;
    for (std::ptrdiff_t left = side_ - lanes; left + lanes > 0; left -= lanes) {
      Floats flux;
      Floats moment_y;
      if constexpr (IsInRun) {
        flux = V::load(fluxes_ + (corner + left - origin_));
        moment_y = V::load(moments_ + (corner + left - origin_));
      } else {
        sum_columns<Isa>(corner + left, flux, moment_y);
      }
      const Floats x = V::lane_numbers() + static_cast<float>(left);
      flux = V::keep(x >= 0.0F, flux);
      moments.flux += flux;
      moments.x = V::fma(flux, x - centre_, moments.x);
      moments.y += V::keep(x >= 0.0F, moment_y);
    }
    return moments;
  }

  // The run's columns; the last is that of the run's right edge.
  alignas(cache_line_bytes) float fluxes_[room];   // NOLINT(*-c-arrays): see simd.hpp on inline functions.
  alignas(cache_line_bytes) float moments_[room];  // NOLINT(*-c-arrays)
  const BandWork work_;  // A copy, so that the compiler need not read it again after each store.
  const std::ptrdiff_t side_;
  const std::ptrdiff_t width_;
  std::ptrdiff_t origin_ = 0;  ///< The pixel of the columns' first.
  const float centre_;
  bool is_in_run_ = false;
};

}  // namespace tau0::cpu
