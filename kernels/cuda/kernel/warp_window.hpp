// The window of the centroiders that go over their pixels more than once, or by a pattern of their own: a warp for each
// window. It calibrates a pixel anew each time, so the engine keeps such frames in device memory. Real-time.
#pragma once

#include "kernels/cuda/kernel/exchange.hpp"
#include "rtc/realtime/stages/measure.hpp"

namespace tau0::gpu {

/// Pixels that a lane asks for before it uses any, since each may be a round trip over PCIe.
constexpr std::uint32_t pixels_in_flight = 4;

/// The methods are as rtc/realtime/stages/centroider.hpp describes them. Each is for a whole warp, and gives every lane
/// the same result.
template <class Gpu, class Pixel>
class WarpWindow {
 public:
  TAU0_DEVICE WarpWindow(const BandWork& work, std::uint32_t subaperture) noexcept
      : work_(work),
        subaperture_(subaperture),
        corner_(work.subaperture_pixel[subaperture]),
        width_(work.sensor->width),
        side_(work.sensor->window) {
    if (!work.scalars.has_window_thresholds) return;
    float peak = 0;
    for (std::uint32_t first = lane(); first < side_ * side_; first += pixels_in_flight * warp_size) {
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < pixels_in_flight; ++k) {
        const std::uint32_t i = std::min(first + k * warp_size, side_ * side_ - 1);
        peak = fmaxf(peak, pixel(i % side_, i / side_));
      }
    }
    threshold_ = window_threshold<ExchangeLanes<Gpu>>(work, subaperture, Gpu::warp_max(peak));
  }

  [[nodiscard]] TAU0_DEVICE float spot(std::size_t i) const noexcept {
    return (work_.spots + spot_at(subaperture_, side_))[i * band_alignment];
  }

  /// Values from 0 up sort as their bits do, so it is found two bits at a time.
  [[nodiscard]] TAU0_DEVICE float brightest_after(std::uint32_t brighter) const noexcept {
    std::uint32_t found = 0;
    for (std::uint32_t unit = 1U << 30; unit > 0; unit >>= 2) {
      std::array<float, 3> counts{};
      for (std::uint32_t i = lane(); i < side_ * side_; i += warp_size) {
        const std::uint32_t bits = Gpu::as_bits(pixel(i % side_, i / side_)) & INT32_MAX;
        TAU0_UNROLL
        for (std::uint32_t k = 0; k < 3; ++k) counts[k] += bits >= found + (k + 1) * unit ? 1.0F : 0.0F;
      }
      counts = Gpu::warp_sum(counts);
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < 3; ++k) found += counts[k] > static_cast<float>(brighter) ? unit : 0;
    }
    return Gpu::as_float(found);
  }

  template <class Weigh>
  [[nodiscard]] TAU0_DEVICE Centroid<ExchangeLanes<Gpu>> centre_of_gravity(Weigh weigh) const noexcept {
    const float centre = static_cast<float>(side_ - 1) / 2;
    std::array<float, 3> sums{};
    for (std::uint32_t i = lane(); i < side_ * side_; i += warp_size) {
      const std::uint32_t x = i % side_;
      const std::uint32_t y = i / side_;
      const float p = weigh(pixel(x, y), i);
      sums = {sums[0] + p, fmaf(p, static_cast<float>(x) - centre, sums[1]),
              fmaf(p, static_cast<float>(y) - centre, sums[2])};
    }
    sums = Gpu::warp_sum(sums);
    return Centroid<ExchangeLanes<Gpu>>::of_moments(sums[0], sums[1], sums[2]);
  }

  [[nodiscard]] TAU0_DEVICE Centroid<ExchangeLanes<Gpu>> correlation_peak() const noexcept {
    const std::uint32_t most = work_.sensor->max_shift;
    const float level = pixel(0, 0);  // So that an even window has no peak at all, rather than one of rounding.
    float flux = 0;
    float best = -INFINITY;
    std::uint32_t best_rank = 0;
    for (std::uint32_t rank = lane(); rank < Shift::count(most); rank += warp_size) {
      const Shift shift = Shift::ranked(rank, most);
      float sum = 0;
      for (std::uint32_t y = 0; y < side_; ++y) {
        for (std::uint32_t x = 0; x < side_; ++x) sum = add_term(level, x, y, shift, sum);
      }
      flux += poison(sum);
      best_rank = sum > best ? rank : best_rank;
      best = fmaxf(sum, best);
    }
    const bool has_peak = Gpu::warp_max(best) == best;
    const float rank = -Gpu::warp_max(-static_cast<float>(has_peak ? best_rank : Shift::count(most)));
    const Shift peak = Shift::ranked(static_cast<std::uint32_t>(rank), most);

    std::array<float, 3> across{};
    std::array<float, 3> down{};  // With the flux in the peak's place.
    down[1] = flux;
    for (std::uint32_t i = lane(); i < side_ * side_; i += warp_size) {
      const std::uint32_t x = i % side_;
      const std::uint32_t y = i / side_;
      across = {add_term(level, x, y, {peak.x - 1, peak.y}, across[0]), add_term(level, x, y, peak, across[1]),
                add_term(level, x, y, {peak.x + 1, peak.y}, across[2])};
      down = {add_term(level, x, y, {peak.x, peak.y - 1}, down[0]), down[1] + pixel(x, y),
              add_term(level, x, y, {peak.x, peak.y + 1}, down[2])};
    }
    across = Gpu::warp_sum(across);
    down = Gpu::warp_sum(down);
    return {down[1] + poison(across[0]) + poison(across[2]) + poison(down[0]) + poison(down[2]),
            static_cast<float>(peak.x) + vertex_of(across[0], across[1], across[2]),
            static_cast<float>(peak.y) + vertex_of(down[0], across[1], down[2])};
  }

  [[nodiscard]] TAU0_DEVICE Centroid<ExchangeLanes<Gpu>> filtered_centroid() const noexcept {
    const FilterLayout layout(work_.subapertures, work_.sensor->pitch);
    float flux = 0;
    std::array<float, filter_planes> sums{};
    for (std::uint32_t i = lane(); i < side_ * side_; i += warp_size) {
      const float* weight = work_.spots + layout.at(subaperture_, i % side_, i / side_);
      const float p = pixel(i % side_, i / side_);
      flux += p;
      TAU0_UNROLL
      for (std::size_t k = 0; k < filter_planes; ++k) sums[k] = fmaf(p, weight[k * layout.plane], sums[k]);
    }
    sums = Gpu::warp_sum(sums);
    return FilterSums<ExchangeLanes<Gpu>>{Gpu::warp_sum(std::array{flux})[0], sums[0], sums[1], sums[2]}.centroid(
        side_);
  }

 private:
  TAU0_DEVICE static std::uint32_t lane() noexcept { return Gpu::thread_index() % warp_size; }

  [[nodiscard]] TAU0_DEVICE float pixel(std::uint32_t x, std::uint32_t y) const noexcept {
    return above<ExchangeLanes<Gpu>>(Calibration<ExchangeLanes<Gpu>, Pixel>(work_).at(corner_ + y * width_ + x),
                                     threshold_);
  }

  [[nodiscard]] TAU0_DEVICE std::uint32_t wrapped(std::uint32_t place, std::int32_t shift) const noexcept {
    const auto side = static_cast<std::int32_t>(side_);
    const std::int32_t moved = static_cast<std::int32_t>(place) + shift;
    if (moved < 0) return static_cast<std::uint32_t>(moved + side);
    return static_cast<std::uint32_t>(moved < side ? moved : moved - side);
  }

  [[nodiscard]] TAU0_DEVICE float add_term(float level, std::uint32_t x, std::uint32_t y, Shift shift,
                                           float sum) const noexcept {
    return fmaf(pixel(wrapped(x, shift.x), wrapped(y, shift.y)) - level, spot(y * side_ + x), sum);
  }

  const BandWork& work_;
  std::uint32_t subaperture_;
  std::uint32_t corner_;
  std::uint32_t width_;
  std::uint32_t side_;
  float threshold_ = 0;
};

}  // namespace tau0::gpu
