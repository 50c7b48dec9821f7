// Calibrates the pixels of a run of Shack-Hartmann windows, and sums each of its columns. Real-time.
//
// Two rows at a time are added to the sums, which stay in the nearest cache. So the frame and its tables are read
// nearly in the order of their addresses: all rows at once would be more streams than a processor prefetches.
#pragma once

#include "kernels/cpu/simd.hpp"
#include "rtc/realtime/stages/calibrate.hpp"

namespace tau0::cpu {

/// How many columns' sums are held at a time; a row of 800 pixels fits. A column's sums lie this far apart, so that
/// one register addresses all.
constexpr std::ptrdiff_t held_columns = 992;

/// A column has its flux, and then its moment in y or its sum with each plane of a matched filter.
template <bool IsMatched>
constexpr std::ptrdiff_t column_rows = IsMatched ? 1 + filter_planes : 2;

template <class Isa, class Pixel, bool IsMatched>
class ColumnSummer {
 public:
  ColumnSummer(const BandWork& work, std::ptrdiff_t pixel, std::ptrdiff_t columns, const float* weights,
               float* sums) noexcept
      : y_(V::splat((1 - static_cast<float>(work.sensor->window)) / 2)),
        row_(work),
        side_(work.sensor->window),
        width_(work.sensor->width),
        last_row_(row_.raw + work.subaperture_pixel[work.subapertures - 1] + (side_ - 1) * width_),
        weights_(weights),
        plane_(FilterLayout(work.subapertures, work.sensor->pitch).plane),
        sums_(sums),
        end_(sums + columns) {
    advance(row_, pixel);
  }

  void run() noexcept {
    side_ % 2 == 1 ? add_rows<1, true>() : add_rows<2, true>();
    for (std::ptrdiff_t rows = side_; rows > 2; rows -= 2) add_rows<2, false>();
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Pixels = Calibration<V, Pixel>;

  static void advance(Pixels& pixels, std::ptrdiff_t by) noexcept {
    pixels.raw += by;
    pixels.dark += by;
    pixels.flat += by;
  }

  template <std::ptrdiff_t Rows, bool IsFirst>
  void add_rows() noexcept {
    add_to_sums<Rows, IsFirst>(row_);
    advance(row_, Rows * width_);
    y_ += float{Rows};
    if constexpr (IsMatched) weights_ += Rows * filter_planes * plane_;
  }

  template <std::ptrdiff_t Rows, bool IsFirst>
  void add_to_sums(Pixels pixels) const noexcept {
    const std::ptrdiff_t lead = 2 * width_;
    // A prefetch below the band would take lines from a camera that is writing them.
    const std::ptrdiff_t raw_lead = last_row_ - pixels.raw >= lead + width_ ? lead : 0;
    for (float* sums = sums_;;) {
      for (std::ptrdiff_t down = 0; down < Rows; ++down) {
        __builtin_prefetch(pixels.raw + raw_lead + down * width_);
        __builtin_prefetch(pixels.dark + lead + down * width_);
        __builtin_prefetch(pixels.flat + lead + down * width_);
      }
      for (std::size_t bytes = 0; bytes < cache_line_bytes; bytes += sizeof(Floats), advance(pixels, V::lanes)) {
        if constexpr (IsMatched) {
          add_filtered<Rows, IsFirst>(pixels, weights_ + (sums - sums_), sums);
        } else {
          add_vector<Rows, IsFirst>(pixels, sums);
        }
        sums += V::lanes;
        if (sums == end_) return;
      }
    }
  }

  template <std::ptrdiff_t Rows, bool IsFirst>
  void add_vector(const Pixels& pixels, float* sums) const noexcept {
    Floats flux = IsFirst ? Floats{} : V::load(sums);
    Floats moment = IsFirst ? Floats{} : V::load(sums + held_columns);
    for (std::ptrdiff_t down = 0; down < Rows; ++down) {
      const Floats p = pixels.at(down * width_);
      flux = IsFirst && down == 0 ? p : flux + p;
      moment = V::fma(p, down == 0 ? y_ : y_ + 1.0F, moment);
    }
    V::store(sums, flux);
    V::store(sums + held_columns, moment);
  }

  template <std::ptrdiff_t Rows, bool IsFirst>
  void add_filtered(const Pixels& pixels, const float* weights, float* sums) const noexcept {
    Floats p[Rows];  // NOLINT(*-c-arrays)
    for (std::ptrdiff_t down = 0; down < Rows; ++down) p[down] = pixels.at(down * width_);
    for (std::ptrdiff_t k = 0; k < column_rows<true>; ++k) {
      Floats sum = IsFirst ? Floats{} : V::load(sums + k * held_columns);
      for (std::ptrdiff_t down = 0; down < Rows; ++down)
        sum = k == 0 ? sum + p[down] : V::fma(p[down], V::load(weights + (down * filter_planes + k - 1) * plane_), sum);
      V::store(sums + k * held_columns, sum);
    }
  }

  Floats y_;    ///< Of the next row, from the windows' centre.
  Pixels row_;  ///< At that row's first pixel.
  const std::ptrdiff_t side_;
  const std::ptrdiff_t width_;
  const Pixel* const last_row_;  ///< Of the band's last window.
  const float* weights_;         ///< Of a matched filter, for x at `row_`.
  const std::ptrdiff_t plane_;
  float* const sums_;
  const float* const end_;
};

/// The run starts at this pixel, and its `columns` are whole vectors. A matched filter has that pixel's `weights`.
template <class Isa, bool IsMatched>
[[gnu::flatten, gnu::noinline]] void sum_columns(const BandWork& work, std::ptrdiff_t pixel, std::ptrdiff_t columns,
                                                 const float* weights,
                                                 float* sums) noexcept {  // NOLINT(*-non-const-parameter)
  with_pixel_type(work.sensor->pixel_type, [&]<class Pixel>(Pixel) {
    ColumnSummer<Isa, Pixel, IsMatched>(work, pixel, columns, weights, sums).run();
  });
}

}  // namespace tau0::cpu
