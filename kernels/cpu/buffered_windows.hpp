// The windows of the centroiders that go over their pixels more than once, or by a pattern of their own. A vector of
// windows is calibrated and transposed into a buffer: a window in each lane. Real-time.
#pragma once

#include "kernels/cpu/simd.hpp"
#include "rtc/realtime/stages/measure.hpp"

namespace tau0::cpu {

template <class Isa>
class BufferedWindows {
 public:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

  explicit BufferedWindows(const BandWork& work) noexcept : work_(work), side_(work.sensor->window) {}

  template <class Kind>
  void run(std::uint32_t first, std::uint32_t end) noexcept {
    for (std::uint32_t subaperture = first; subaperture < end; subaperture += lanes) {
      with_pixel_type(work_.sensor->pixel_type, [&]<class Pixel>(Pixel) { fill<Pixel>(subaperture); });
      if (work_.scalars.has_window_thresholds) apply_thresholds(subaperture);
      first_ = subaperture;
      spots_ = work_.spots + spot_at(subaperture, side_);
      flux_ = Floats{};
      for (std::uint32_t i = 0; i < area(); ++i) flux_ += pixels_[i];
      Centroid<V> centroid = Kind::template locate<V>(*this, work_.scalars);
      centroid.flux = V::taint(centroid.flux, flux_);
      CentroidSlopes<V>(work_, subaperture).store(centroid, end - subaperture);
    }
  }

  // As rtc/realtime/stages/centroider.hpp describes them.
  [[nodiscard]] Floats spot(std::size_t pixel) const noexcept { return V::load(spots_ + pixel * band_alignment); }

  /// Values from 0 up sort as their bits do, so it is found bit by bit.
  [[nodiscard]] Floats brightest_after(std::uint32_t brighter) noexcept {
    const std::size_t pixels = area();
    for (std::size_t i = pixels; i % chains != 0; ++i) pixels_[i] = Floats{};
    Ints found{};
    for (std::int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
      const Ints below = (found | bit) - 1;
      Ints counts[chains]{};  // NOLINT(*-c-arrays)
      for (std::size_t i = 0; i < pixels; i += chains) {
        for (std::size_t k = 0; k < chains; ++k) counts[k] -= reinterpret_cast<Ints>(pixels_[i + k]) > below;
      }
      for (std::size_t k = 1; k < chains; ++k) counts[0] += counts[k];
      found |= (counts[0] > static_cast<std::int32_t>(brighter)) & bit;
    }
    return reinterpret_cast<Floats>(found);
  }

  template <class Weigh>
  [[nodiscard]] Centroid<V> centre_of_gravity(Weigh weigh) const noexcept {
    const float centre = static_cast<float>(side_ - 1) / 2;
    Floats flux{};
    Floats along_x{};
    Floats along_y{};
    for (std::uint32_t y = 0, i = 0; y < side_; ++y) {
      Floats row_flux{};
      Floats row_moment{};
      for (std::uint32_t x = 0; x < side_; ++x, ++i) {
        const Floats p = weigh(pixels_[i], i);
        row_flux += p;
        row_moment = V::fma(p, V::splat(static_cast<float>(x) - centre), row_moment);
      }
      flux += row_flux;
      along_x += row_moment;
      along_y = V::fma(row_flux, V::splat(static_cast<float>(y) - centre), along_y);
    }
    return Centroid<V>::of_moments(flux, along_x, along_y);
  }

  /// The lanes peak at different shifts, so each shift's neighbours are worked out too: a border round those tried.
  [[nodiscard]] Centroid<V> correlation_peak() noexcept {
    const Floats level = pixels_[0];  // So that an even window has no peak at all, rather than one of rounding.
    for (std::uint32_t i = 0; i < area(); ++i) pixels_[i] -= level;
    const std::uint32_t most = work_.sensor->max_shift;
    const std::uint32_t across = 2 * most + 3;
    Centroid<V> best{flux_};
    for (std::uint32_t y = 0; y < across; y += chains) {
      for (std::uint32_t x = 0; x < across; ++x)
        overlap((x + side_ - most - 1) % side_, y + side_ - most - 1, overlaps_ + (y * across + x), across);
    }
    for (std::uint32_t i = 0; i < across * across; ++i) best.flux = V::taint(best.flux, overlaps_[i]);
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

  [[nodiscard]] Centroid<V> filtered_centroid() const noexcept {
    const FilterLayout layout(work_.subapertures, work_.sensor->pitch);
    const std::uint32_t last = work_.subapertures - 1;
    Floats sums[filter_planes]{};  // NOLINT(*-c-arrays)
    for (std::uint32_t y = 0, i = 0; y < side_; ++y) {
      for (std::uint32_t x = 0; x < side_; ++x, ++i) {
        for (std::size_t k = 0; k < filter_planes; ++k) {
          Floats weights{};
          for (std::uint32_t lane = 0; lane < lanes; ++lane)
            weights[lane] =
                work_.spots[layout.at(first_ + lane < last ? first_ + lane : last, x, y) + k * layout.plane];
          sums[k] = V::fma(pixels_[i], weights, sums[k]);
        }
      }
    }
    return FilterSums<V>{flux_, sums[0], sums[1], sums[2]}.centroid(side_);
  }

 private:
  using Ints = typename V::Ints;
  static constexpr std::uint32_t lanes = V::lanes;
  static constexpr std::uint32_t most_pixels = max_held_window * max_held_window;
  static constexpr std::uint32_t chains = 4;  // Sums that go on at once, since each step of one waits for its last.
  static_assert(most_pixels % chains == 0);

  [[nodiscard]] std::uint32_t area() const noexcept { return side_ * side_; }

  /// A vector ends at the right edge of what it covers, so that it reads no pixel that the camera is still writing. A
  /// band is padded to whole vectors.
  template <class Pixel>
  [[gnu::flatten, gnu::noinline]] void fill(std::uint32_t subaperture) noexcept {
    const Calibration<V, Pixel> calibration(work_);
    const std::uint32_t* corners = work_.subaperture_pixel + subaperture;
    const std::ptrdiff_t side = side_;
    const std::ptrdiff_t width = work_.sensor->width;
    for (std::ptrdiff_t y = 0; y < side; ++y) {
      for (std::ptrdiff_t left = side - lanes; left + lanes > 0; left -= lanes) {
        Floats block[lanes];  // NOLINT(*-c-arrays)
        for (std::uint32_t lane = 0; lane < lanes; ++lane)
          block[lane] = calibration.at(corners[lane] + y * width + left);
        V::transpose(block);
        for (std::ptrdiff_t i = 0; i < lanes; ++i) {
          if (left + i >= 0) pixels_[y * side + left + i] = block[i];
        }
      }
    }
  }

  void apply_thresholds(std::uint32_t subaperture) noexcept {
    Floats peak{};
    for (std::uint32_t i = 0; i < area(); ++i) peak = pixels_[i] > peak ? pixels_[i] : peak;
    const Floats threshold = window_threshold<V>(work_, subaperture, peak);
    for (std::uint32_t i = 0; i < area(); ++i) pixels_[i] = above<V>(pixels_[i], threshold);
  }

  /// With the template moved `right` by less than the window's side, and by each of `chains` shifts from `down` on.
  void overlap(std::size_t right, std::uint32_t down, Floats* to, std::size_t stride) const noexcept {
    const std::size_t side = side_;
    Floats sums[chains]{};       // NOLINT(*-c-arrays)
    const Floats* rows[chains];  // NOLINT(*-c-arrays)
    for (std::uint32_t k = 0; k < chains; ++k) rows[k] = pixels_ + (down + k) % side_ * side;
    const float* weight = spots_;
    for (std::size_t y = 0; y < side; ++y) {
      Floats row_sums[chains]{};  // NOLINT(*-c-arrays)
      for (std::size_t i = 0, x = right; i < side; ++i, x = x + 1 == side ? 0 : x + 1, weight += band_alignment) {
        for (std::size_t k = 0; k < chains; ++k) row_sums[k] = V::fma(rows[k][x], V::load(weight), row_sums[k]);
      }
      for (std::size_t k = 0; k < chains; ++k) {
        sums[k] += row_sums[k];
        rows[k] = rows[k] + side == pixels_ + side * side ? pixels_ : rows[k] + side;
      }
    }
    for (std::size_t k = 0; k < chains; ++k) to[k * stride] = sums[k];
  }

  Floats pixels_[most_pixels];  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
  Floats overlaps_[(max_held_window + chains) * (max_held_window + 1)];  // NOLINT(*-c-arrays)
  Floats flux_{};
  const BandWork work_;
  const std::uint32_t side_;
  std::uint32_t first_ = 0;  ///< The first lane's subaperture.
  const float* spots_ = nullptr;
};

}  // namespace tau0::cpu
