// The weighted, brightest-pixel and correlation centroiders. Each goes over a window more than once or by a pattern of
// its own, so a vector of windows is first calibrated and turned: a window in each lane.
#pragma once

#include "kernels/cpu/calibration.hpp"
#include "rtc/realtime/stages/peak.hpp"

namespace tau0::cpu {

template <class Isa>
class HeldWindows {
 public:
  explicit HeldWindows(const BandWork& work) noexcept : work_(work), side_(work.sensor->window) {}

  void run(std::uint32_t first, std::uint32_t end) noexcept {
    for (std::uint32_t subaperture = first; subaperture < end; subaperture += lanes) {
      with_pixel_type(work_.sensor->pixel_type, [&]<class Pixel>(Pixel) { take<Pixel>(subaperture); });
      spots_ = work_.spots + spot_at(subaperture, side_);
      Floats flux{};
      for (std::uint32_t i = 0; i < area(); ++i) flux += pixels_[i];
      const Centroid found = work_.sensor->centroider == Centroider::correlation ? correlate(flux) : weigh();

      const std::uint32_t count = end - subaperture < lanes ? end - subaperture : lanes;
      const auto lit = found.flux > work_.min_flux;
      const Floats x = V::keep(lit, found.x - V::load(work_.reference + subaperture));
      const Floats y = V::keep(lit, found.y - V::load(work_.reference + work_.subapertures + subaperture));
      const Floats weight = V::taint(V::taint(V::keep(lit, V::splat(1)), flux), found.flux);
      V::store_first(work_.slopes + subaperture, x, count);
      V::store_first(work_.slopes + work_.subapertures + subaperture, y, count);
      V::store_first(work_.weights + subaperture, V::taint(V::taint(weight, x), y), count);
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  static constexpr std::uint32_t lanes = V::lanes;
  static constexpr std::uint32_t most_pixels = max_held_window * max_held_window;

  struct Centroid {
    Floats flux{};
    Floats x{};
    Floats y{};
  };

  [[nodiscard]] std::uint32_t area() const noexcept { return side_ * side_; }
  [[nodiscard]] Floats spot(std::size_t pixel) const noexcept { return V::load(spots_ + pixel * band_alignment); }

  /// As in windows.hpp, a vector ends at the right edge of what it covers. A band's subapertures are padded to whole
  /// vectors.
  template <class Pixel>
  void take(std::uint32_t subaperture) noexcept {
    const Calibration<Isa, Pixel> calibration(work_);
    const std::ptrdiff_t side = side_;
    for (std::uint32_t lane = 0; lane < lanes; ++lane) {
      for (std::ptrdiff_t y = 0; y < side; ++y) {
        for (std::ptrdiff_t left = side - lanes; left + lanes > 0; left -= lanes) {
          const Floats run =
              calibration.run(work_.subaperture_pixel[subaperture + lane] + y * work_.sensor->width + left);
          for (std::ptrdiff_t i = left < 0 ? -left : 0; i < lanes; ++i) pixels_[y * side + left + i][lane] = run[i];
        }
      }
    }
  }

  /// The brightest pixel that does not count, or 0. Values from 0 up sort as their bits do, so it is found bit by bit.
  [[nodiscard]] Floats first_left_out() const noexcept {
    const auto brightest = static_cast<std::int32_t>(work_.brightest);
    Ints found{};
    for (std::int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
      const Ints below = (found | bit) - 1;
      Ints count{};
      for (std::uint32_t i = 0; i < area(); ++i) count -= reinterpret_cast<Ints>(pixels_[i]) > below;
      found |= (count > brightest) & bit;
    }
    return reinterpret_cast<Floats>(found);
  }

  [[nodiscard]] Centroid weigh() const noexcept {
    const bool is_weighted = work_.sensor->centroider == Centroider::weighted;
    const Floats floor = is_weighted ? Floats{} : first_left_out();
    const float centre = static_cast<float>(side_ - 1) / 2;
    Centroid sums;
    for (std::uint32_t y = 0, i = 0; y < side_; ++y) {
      Floats flux{};
      Floats moment{};
      for (std::uint32_t x = 0; x < side_; ++x, ++i) {
        const Floats p = is_weighted ? pixels_[i] * spot(i) : V::positive_part(pixels_[i] - floor);
        flux += p;
        moment = V::fma(p, V::splat(static_cast<float>(x) - centre), moment);
      }
      sums.flux += flux;
      sums.x += moment;
      sums.y = V::fma(flux, V::splat(static_cast<float>(y) - centre), sums.y);
    }
    return {sums.flux, sums.x / sums.flux, sums.y / sums.flux};
  }

  /// With the template moved right and down by less than the window's side.
  [[nodiscard]] Floats overlap(std::uint32_t right, std::uint32_t down) const noexcept {
    Floats sum{};
    for (std::uint32_t y = 0; y < side_; ++y) {
      const Floats* row = pixels_ + std::size_t{y + down < side_ ? y + down : y + down - side_} * side_;
      Floats row_sum{};
      for (std::uint32_t x = 0; x < side_; ++x)
        row_sum = V::fma(row[x + right < side_ ? x + right : x + right - side_], spot(y * side_ + x), row_sum);
      sum += row_sum;
    }
    return sum;
  }

  /// The lanes peak at different shifts, so each shift's neighbours are worked out too: a border round those tried.
  [[nodiscard]] Centroid correlate(Floats flux) noexcept {
    const Floats level = pixels_[0];  // So that an even window has no peak at all, rather than one of rounding.
    for (std::uint32_t i = 0; i < area(); ++i) pixels_[i] -= level;
    const std::uint32_t most = work_.sensor->max_shift;
    const std::uint32_t across = 2 * most + 3;
    for (std::uint32_t i = 0; i < across * across; ++i) {
      overlaps_[i] = overlap((i % across + side_ - most - 1) % side_, (i / across + side_ - most - 1) % side_);
      flux = V::taint(flux, overlaps_[i]);
    }
    Centroid best{flux};
    Floats peak{};
    for (std::uint32_t rank = 0; rank < Shift::count(most); ++rank) {
      const Shift shift = Shift::ranked(rank, most);
      const std::ptrdiff_t down = across;
      const Floats* at = overlaps_ + across * across / 2 + shift.y * down + shift.x;
      const Ints is_better = rank == 0 ? ~Ints{} : at[0] > peak;
      peak = is_better ? at[0] : peak;
      best.x = is_better ? static_cast<float>(shift.x) + vertex_of(at[-1], at[0], at[1]) : best.x;
      best.y = is_better ? static_cast<float>(shift.y) + vertex_of(at[-down], at[0], at[down]) : best.y;
    }
    return best;
  }

  Floats pixels_[most_pixels];  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
  Floats overlaps_[(max_held_window + 1) * (max_held_window + 1)];  // NOLINT(*-c-arrays)
  const BandWork work_;
  const std::uint32_t side_;
  const float* spots_ = nullptr;
};

/// Not inlined, so that the other sensors' stack frame stays small.
template <class Isa>
[[gnu::noinline]] void measure_held_windows(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept {
  HeldWindows<Isa>(work).run(first, end);
}

}  // namespace tau0::cpu
