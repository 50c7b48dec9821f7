// Pixel calibration and slopes on the GPU: a warp for each window, a thread for each subaperture of the other sensor
// types. Pixels and tables change while the kernel runs, so they take plain loads, never the read-only path.
#pragma once

#include <cmath>

#include "kernels/cuda/kernel/centroiders.hpp"

namespace tau0::gpu {

template <class Gpu, class Pixel>
class Measurer {
 public:
  TAU0_DEVICE explicit Measurer(const BandWork& work) noexcept : work_(work), lane_(Gpu::thread_index() % warp_size) {}

  /// For every thread of the `warps` warps that share the band.
  TAU0_DEVICE void run(std::uint32_t warp, std::uint32_t warps) const noexcept {
    const SensorType type = work_.sensor->type;
    if (type == SensorType::shack_hartmann) {
      const bool is_plain = work_.sensor->centroider == Centroider::centre_of_gravity;
      for (std::uint32_t subaperture = warp; subaperture < work_.subapertures; subaperture += warps)
        is_plain ? window(subaperture) : held_window(subaperture);
      return;
    }
    for (std::uint32_t subaperture = warp * warp_size + lane_; subaperture < work_.subapertures;
         subaperture += warps * warp_size) {
      if (type == SensorType::pyramid) {
        pyramid(subaperture);
      } else if (type == SensorType::pixels) {
        work_.weights[subaperture] = work_.slopes[subaperture] = calibrated(work_.subaperture_pixel[subaperture]);
      } else {
        const float slope = raw(work_.subaperture_pixel[subaperture]) - work_.reference[subaperture];
        work_.slopes[subaperture] = slope;
        work_.weights[subaperture] = 1 + poison(slope);
      }
    }
  }

 private:
  /// Pixels that a lane asks for before it uses any, since each may be a round trip over PCIe.
  static constexpr std::uint32_t pixels_in_flight = 4;

  [[nodiscard]] TAU0_DEVICE float raw(std::int64_t pixel) const noexcept {
    return static_cast<float>(reinterpret_cast<const Pixel*>(work_.pixels)[pixel]);
  }

  [[nodiscard]] TAU0_DEVICE float calibrated(std::int64_t pixel) const noexcept {
    const float value = fmaf(raw(pixel) - work_.dark[pixel], work_.flat[pixel], -work_.threshold);
    return fmaxf(value, 0) + poison(value);
  }

  TAU0_DEVICE void window(std::uint32_t subaperture) const noexcept {
    const std::uint32_t side = work_.sensor->window;
    const std::uint32_t width = work_.sensor->width;
    const std::uint32_t corner = work_.subaperture_pixel[subaperture];
    const float centre = static_cast<float>(side - 1) / 2;
    // Asked for before the pixels, so that the two waits overlap.
    const float reference_x = work_.reference[subaperture];
    const float reference_y = work_.reference[work_.subapertures + subaperture];
    std::array<float, 3> sums{};
    for (std::uint32_t first = lane_; first < side * side; first += pixels_in_flight * warp_size) {
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < pixels_in_flight; ++k) {
        // No branch, so that the loads can go out together: a lane past the end reads its first pixel again.
        const bool inside = first + k * warp_size < side * side;
        const std::uint32_t i = inside ? first + k * warp_size : first;
        const std::uint32_t y = i / side;
        const std::uint32_t x = i - y * side;
        const float p = calibrated(corner + y * width + x) * (inside ? 1.0F : 0.0F);
        sums[0] += p;
        sums[1] = fmaf(p, static_cast<float>(x) - centre, sums[1]);
        sums[2] = fmaf(p, static_cast<float>(y) - centre, sums[2]);
      }
    }
    const auto [flux, moment_x, moment_y] = Gpu::warp_sum(sums);
    store(subaperture, flux, moment_x / flux - reference_x, moment_y / flux - reference_y);
  }

  TAU0_DEVICE void held_window(std::uint32_t subaperture) const noexcept {
    const SensorLayout& sensor = *work_.sensor;
    const std::uint32_t side = sensor.window;
    const auto pixel = [this, corner = work_.subaperture_pixel[subaperture], width = sensor.width](
                           std::uint32_t x, std::uint32_t y) { return calibrated(corner + y * width + x); };
    const Window<Gpu, decltype(pixel)> held(pixel, side);
    const float* spot = work_.spots + (uses_spot(sensor.centroider) ? spot_at(subaperture, side) : 0);
    std::array<float, 3> found{};
    if (sensor.centroider == Centroider::correlation) {
      found = held.correlate(spot, sensor.max_shift);
    } else {
      const bool is_weighted = sensor.centroider == Centroider::weighted;
      const float floor = is_weighted ? 0 : held.first_left_out(work_.brightest);
      const float centre = static_cast<float>(side - 1) / 2;
      for (std::uint32_t i = lane_; i < side * side; i += warp_size) {
        const std::uint32_t x = i % side;
        const std::uint32_t y = i / side;
        const float whole = pixel(x, y);
        const float p =
            is_weighted ? whole * spot[std::size_t{i} * band_alignment] : fmaxf(whole - floor, 0) + poison(whole);
        found = {found[0] + p, fmaf(p, static_cast<float>(x) - centre, found[1]),
                 fmaf(p, static_cast<float>(y) - centre, found[2])};
      }
      found = Gpu::warp_sum(found);
      found = {found[0], found[1] / found[0], found[2] / found[0]};
    }
    store(subaperture, found[0], found[1] - work_.reference[subaperture],
          found[2] - work_.reference[work_.subapertures + subaperture]);
  }

  /// The slopes count only if the window is lit.
  TAU0_DEVICE void store(std::uint32_t subaperture, float flux, float slope_x, float slope_y) const noexcept {
    if (lane_ != 0) return;
    const bool lit = flux > work_.min_flux;
    const float x = lit ? slope_x : 0;
    const float y = lit ? slope_y : 0;
    work_.slopes[subaperture] = x;
    work_.slopes[work_.subapertures + subaperture] = y;
    work_.weights[subaperture] = (lit ? 1.0F : 0.0F) + poison(flux) + poison(x) + poison(y);
  }

  TAU0_DEVICE void pyramid(std::uint32_t subaperture) const noexcept {
    const std::int64_t pixel = work_.subaperture_pixel[subaperture];
    const float a = calibrated(pixel + work_.sensor->pupil_shift[0]);
    const float b = calibrated(pixel + work_.sensor->pupil_shift[1]);
    const float c = calibrated(pixel + work_.sensor->pupil_shift[2]);
    const float d = calibrated(pixel + work_.sensor->pupil_shift[3]);
    work_.slopes[subaperture] = (b - a) + (d - c);
    work_.slopes[work_.subapertures + subaperture] = (c - a) + (d - b);
    work_.weights[subaperture] = (a + b) + (c + d);
  }

  const BandWork& work_;
  std::uint32_t lane_;
};

}  // namespace tau0::gpu
