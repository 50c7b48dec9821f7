// Runs the calibrate and measure stages on a band: a warp for each window, and a thread for each subaperture of the
// other sensor types. Real-time.
#pragma once

#include "kernels/cuda/kernel/warp_window.hpp"
#include "rtc/realtime/stages/background.hpp"

namespace tau0::gpu {

template <class Gpu, Instance Kernel, class Pixel>
class Measurer {
 public:
  TAU0_DEVICE explicit Measurer(const BandWork& work) noexcept
      : work_(work), calibration_(work), lane_(Gpu::thread_index() % warp_size) {}

  /// For every thread of the `warps` warps that share the band.
  TAU0_DEVICE void run(std::uint32_t warp, std::uint32_t warps) const noexcept {
    if (work_.sensor->type == SensorType::shack_hartmann) {
      const auto measure_windows = [&]<class Kind>(Kind) {
        const bool is_one_pass = std::is_same_v<Kind, CentreOfGravity> && !work_.scalars.has_window_thresholds;
        for (std::uint32_t s = warp; s < work_.subapertures; s += warps) is_one_pass ? sum_moments(s) : locate<Kind>(s);
      };
      if constexpr (Kernel == Instance::general) with_centroider(work_.sensor->centroider, measure_windows);
      if constexpr (Kernel == Instance::plain) measure_windows(CentreOfGravity{});
      return;
    }
    for (std::uint32_t s = warp * warp_size + lane_; s < work_.subapertures; s += warps * warp_size) {
      const std::ptrdiff_t pixel = work_.subaperture_pixel[s];
      measure_pixels<ExchangeLanes<Gpu>, Pixel>(work_, s, 1,
                                                [&](std::ptrdiff_t shift) { return calibration_.at(pixel + shift); });
    }
  }

 private:
  TAU0_DEVICE void sum_moments(std::uint32_t subaperture) const noexcept {
    const std::uint32_t side = work_.sensor->window;
    const std::uint32_t width = work_.sensor->width;
    const std::uint32_t corner = work_.subaperture_pixel[subaperture];
    const float centre = static_cast<float>(side - 1) / 2;
    const CentroidSlopes<ExchangeLanes<Gpu>> slopes(work_, subaperture);
    std::array<float, 3> sums{};
    for (std::uint32_t first = lane_; first < side * side; first += pixels_in_flight * warp_size) {
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < pixels_in_flight; ++k) {
        // No branch, so that the loads can go out together: a lane past the end reads its first pixel again.
        const bool inside = first + k * warp_size < side * side;
        const std::uint32_t i = inside ? first + k * warp_size : first;
        const std::uint32_t y = i / side;
        const std::uint32_t x = i - y * side;
        const float p = calibration_.at(corner + y * width + x) * (inside ? 1.0F : 0.0F);
        sums[0] += p;
        sums[1] = fmaf(p, static_cast<float>(x) - centre, sums[1]);
        sums[2] = fmaf(p, static_cast<float>(y) - centre, sums[2]);
      }
    }
    const auto [flux, moment_x, moment_y] = Gpu::warp_sum(sums);
    if (lane_ == 0) slopes.store(Centroid<ExchangeLanes<Gpu>>::of_moments(flux, moment_x, moment_y), 1);
  }

  template <class Kind>
  TAU0_DEVICE void locate(std::uint32_t subaperture) const noexcept {
    const WarpWindow<Gpu, Pixel> window(work_, subaperture);
    const auto centroid = Kind::template locate<ExchangeLanes<Gpu>>(window, work_.scalars);
    if (lane_ == 0) CentroidSlopes<ExchangeLanes<Gpu>>(work_, subaperture).store(centroid, 1);
  }

  const BandWork& work_;
  Calibration<ExchangeLanes<Gpu>, Pixel> calibration_;
  std::uint32_t lane_;
};

template <class Gpu, Instance Kernel>
TAU0_DEVICE void measure_band(const BandWork& work, std::uint32_t warp, std::uint32_t warps) noexcept {
  with_pixel_type(work.sensor->pixel_type,
                  [&](auto pixel) { Measurer<Gpu, Kernel, decltype(pixel)>(work).run(warp, warps); });
}

/// For a whole warp.
template <class Gpu>
TAU0_DEVICE void find_background(const SensorLayout& sensor, const std::byte* pixels, const float* tables,
                                 float& background) noexcept {
  const std::uint32_t lane = Gpu::thread_index() % warp_size;
  const float mean = Gpu::warp_sum(std::array{background_part(sensor, pixels, tables, lane, warp_size)})[0];
  if (lane == 0) background = mean;
}

}  // namespace tau0::gpu
