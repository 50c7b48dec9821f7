// The brightest-pixel and correlation centroiders, a warp for each window. They read each pixel many times, so the
// engine keeps their frames in device memory.
#pragma once

#include <cmath>

#include "kernels/cuda/kernel/protocol.hpp"
#include "rtc/realtime/stages/peak.hpp"

namespace tau0::gpu {

/// `Pixels` gives the calibrated pixel at (x, y) of the window. Each method is for a whole warp, and gives every lane
/// the same result.
template <class Gpu, class Pixels>
class Window {
 public:
  TAU0_DEVICE Window(Pixels pixels, std::uint32_t side) noexcept : pixels_(pixels), side_(side) {}

  /// The brightest pixel that does not count, or 0. Values from 0 up sort as their bits do, so it is found two bits at
  /// a time.
  [[nodiscard]] TAU0_DEVICE float first_left_out(float brightest) const noexcept {
    std::uint32_t found = 0;
    for (std::uint32_t unit = 1U << 30; unit > 0; unit >>= 2) {
      std::array<float, 3> counts{};
      for (std::uint32_t i = lane(); i < side_ * side_; i += warp_size) {
        const std::uint32_t bits = Gpu::as_bits(pixels_(i % side_, i / side_)) & INT32_MAX;
        TAU0_UNROLL
        for (std::uint32_t k = 0; k < 3; ++k) counts[k] += bits >= found + (k + 1) * unit ? 1.0F : 0.0F;
      }
      counts = Gpu::warp_sum(counts);
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < 3; ++k) found += counts[k] > brightest ? unit : 0;
    }
    return Gpu::as_float(found);
  }

  /// The flux, which is NaN if any value was not finite; and the peak's x and y.
  [[nodiscard]] TAU0_DEVICE std::array<float, 3> correlate(const float* spot, std::uint32_t most) const noexcept {
    const float level = pixels_(0, 0);  // So that an even window has no peak at all, rather than one of rounding.
    float flux = 0;
    float best = -INFINITY;
    std::uint32_t best_rank = 0;
    for (std::uint32_t rank = lane(); rank < Shift::count(most); rank += warp_size) {
      const Shift shift = Shift::ranked(rank, most);
      float sum = 0;
      for (std::uint32_t y = 0; y < side_; ++y) {
        for (std::uint32_t x = 0; x < side_; ++x) sum = add_term(spot, level, x, y, shift, sum);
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
      across = {add_term(spot, level, x, y, {peak.x - 1, peak.y}, across[0]),
                add_term(spot, level, x, y, peak, across[1]),
                add_term(spot, level, x, y, {peak.x + 1, peak.y}, across[2])};
      down = {add_term(spot, level, x, y, {peak.x, peak.y - 1}, down[0]), down[1] + pixels_(x, y),
              add_term(spot, level, x, y, {peak.x, peak.y + 1}, down[2])};
    }
    across = Gpu::warp_sum(across);
    down = Gpu::warp_sum(down);
    return {down[1] + poison(across[0]) + poison(across[2]) + poison(down[0]) + poison(down[2]),
            static_cast<float>(peak.x) + vertex_of(across[0], across[1], across[2]),
            static_cast<float>(peak.y) + vertex_of(down[0], across[1], down[2])};
  }

 private:
  TAU0_DEVICE static std::uint32_t lane() noexcept { return Gpu::thread_index() % warp_size; }

  [[nodiscard]] TAU0_DEVICE std::uint32_t wrapped(std::uint32_t place, std::int32_t shift) const noexcept {
    const auto side = static_cast<std::int32_t>(side_);
    const std::int32_t moved = static_cast<std::int32_t>(place) + shift;
    if (moved < 0) return static_cast<std::uint32_t>(moved + side);
    return static_cast<std::uint32_t>(moved < side ? moved : moved - side);
  }

  [[nodiscard]] TAU0_DEVICE float add_term(const float* spot, float level, std::uint32_t x, std::uint32_t y,
                                           Shift shift, float sum) const noexcept {
    return fmaf(pixels_(wrapped(x, shift.x), wrapped(y, shift.y)) - level,
                spot[std::size_t{y * side_ + x} * band_alignment], sum);
  }

  Pixels pixels_;
  std::uint32_t side_;
};

}  // namespace tau0::gpu
