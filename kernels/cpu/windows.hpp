// The centre of gravity (CoG), or the matched filter, of Shack-Hartmann windows. Real-time.
//
// Windows that lie side by side make a run, whose columns are summed at once, so that no lane is wasted. Then each
// window's columns are summed. The order of every sum follows from the window's size alone, and recordings rely on it.
//
// A run is padded to whole vectors with pixels of its own rows, or with ones that came earlier: never with ones that
// the camera is still writing.
#pragma once

#include "kernels/cpu/column_sums.hpp"
#include "rtc/realtime/stages/measure.hpp"

namespace tau0::cpu {

template <class Isa, class Wide, bool IsMatched>
class WindowMeasurer {
 public:
  explicit WindowMeasurer(const BandWork& work) noexcept : work_(work), side_(work.sensor->window) {}

  [[gnu::flatten]] void run(std::uint32_t first, std::uint32_t end) noexcept {
    if (side_ <= lanes) return measure_runs<1>(first, end);
    if (side_ <= 2 * lanes) return measure_runs<2>(first, end);
    if (side_ <= largest_side) return measure_runs<0>(first, end);
    if constexpr (!IsMatched) {
      for (; first < end; ++first) measure_large(first);
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::ptrdiff_t lanes = V::lanes;
  static constexpr std::ptrdiff_t wide = Wide::lanes;
  static constexpr std::ptrdiff_t room = held_columns;
  static constexpr std::ptrdiff_t largest_side = room / 2 - 2 * wide;  // With its padding, it fits half the room.
  static constexpr std::ptrdiff_t widest_gap = 2 * wide;  // Fewer columns take less time than starting a run.
  static constexpr std::uint32_t most_windows = 128;

  using Moments = FilterSums<V>;  // A CoG has no signal.

  static constexpr std::ptrdiff_t least(std::ptrdiff_t a, std::ptrdiff_t b) noexcept { return a < b ? a : b; }
  static constexpr std::ptrdiff_t whole_vectors(std::ptrdiff_t columns) noexcept {
    return (columns + wide - 1) & -wide;
  }

  /// For windows that are so many `Vectors` wide, or any number if that is 0.
  template <std::ptrdiff_t Vectors>
  void measure_runs(std::uint32_t first, std::uint32_t end) noexcept {
    const BandWork work = work_;  // Copies, so that the compiler need not read them again after each store.
    const std::ptrdiff_t side = side_;
    const auto moments = [&](std::size_t window) {
      return moments_of<Vectors>(side, [&](std::ptrdiff_t inset) { return ends_[window] - inset; });
    };
    for (std::uint32_t count = 0; first < end; first += count) {
      count = sum_runs(work.subaperture_pixel + first, end - first < most_windows ? end - first : most_windows);
      for (std::uint32_t i = 0; i < count; i += V::lanes) store(work, first + i, count - i, sum_each(moments, i));
    }
  }

  /// A window that the room cannot hold is cut into runs, from its right edge on.
  void measure_large(std::uint32_t subaperture) noexcept {
    const std::ptrdiff_t right = work_.subaperture_pixel[subaperture] + side_;
    const Moments moments = moments_of<0>(side_, [&](std::ptrdiff_t inset) {
      if (inset % room == 0) sum_run(right - inset, least(whole_vectors(side_ - inset), room), room, nullptr);
      return room - inset % room;
    });
    store(work_, subaperture, 1, sum_each([&](std::size_t /*window*/) { return moments; }, 0));
  }

  /// Sums the columns of as many of these windows as there is room for, and returns their number.
  [[gnu::noinline]] std::uint32_t sum_runs(const std::uint32_t* corners, std::uint32_t count) noexcept {
    const std::uint32_t width = work_.sensor->width;
    const std::uint32_t pitch = work_.sensor->pitch;
    const std::ptrdiff_t side = side_;
    std::uint32_t next = 0;
    for (std::ptrdiff_t used = wide; next < count && used <= room / 2;) {
      const std::ptrdiff_t left = corners[next];
      const std::ptrdiff_t row_end = std::ptrdiff_t{corners[next] / width + 1} * width;
      const std::ptrdiff_t last_corner = least(left + room - used - 2 * wide, row_end) - side;
      std::uint32_t last = next;
      const auto is_in_run = [&](std::uint32_t more) {
        const std::uint32_t step = corners[last + more] - corners[last];
        return corners[last + more] <= last_corner && (IsMatched ? step == pitch : step <= more * side + widest_gap);
      };
      const auto extend_by = [&](std::uint32_t more) {
        while (last + more < count && is_in_run(more)) last += more;
      };
      if constexpr (!IsMatched) extend_by(4);
      extend_by(1);
      // The vectors of a long run are worth aligning.
      const std::ptrdiff_t right = last == next ? left + side : least(whole_vectors(corners[last] + side), row_end);
      const std::ptrdiff_t columns = whole_vectors(right - left);
      used += columns;
      const std::ptrdiff_t subaperture = corners + next - work_.subaperture_pixel;
      sum_run(right, columns, used, IsMatched ? work_.spots + (subaperture * pitch + right - columns - left) : nullptr);
      for (; next <= last; ++next) ends_[next] = static_cast<std::uint32_t>(corners[next] + side - right + used);
    }
    for (std::uint32_t spare = 0; spare < V::lanes; ++spare) ends_[next + spare] = ends_[0];
    return next;
  }

  /// The columns that end before the pixel `right` get the places that end before `end`.
  void sum_run(std::ptrdiff_t right, std::ptrdiff_t columns, std::ptrdiff_t end, const float* weights) noexcept {
    sum_columns<Wide, IsMatched>(work_, right - columns, columns, weights, sums_ + (end - columns));
  }

  /// A window's sums, still spread over the lanes. `end_of(inset)` gives the place behind its columns' sums, less that
  /// many at its right edge.
  template <std::ptrdiff_t Vectors, class EndOf>
  [[nodiscard]] Moments moments_of(std::ptrdiff_t side, EndOf end_of) const noexcept {
    const std::ptrdiff_t last_inset = Vectors > 0 ? (Vectors - 1) * lanes : (side - 1) & -lanes;
    Floats x = V::lane_numbers() + static_cast<float>(side + 1 - 2 * lanes) / 2;
    Moments sums;
    const auto add = [&](std::ptrdiff_t inset, typename V::Ints is_inside) {
      const std::ptrdiff_t place = end_of(inset) - lanes;
      const auto row = [&](std::ptrdiff_t k) { return V::keep(is_inside, V::load(sums_ + k * room + place)); };
      const Floats flux = row(0);
      const auto sum = [&](Floats so_far, Floats more) { return Vectors > 0 && inset == 0 ? more : so_far + more; };
      if constexpr (IsMatched) {
        sums = {sum(sums.flux, flux), sum(sums.x, row(1)), sum(sums.y, row(2)), sum(sums.signal, row(3))};
      } else {
        sums = {sum(sums.flux, flux), V::fma(flux, x, sums.x), sums.y + row(1)};
      }
    };
    for (std::ptrdiff_t inset = 0; inset < last_inset; inset += lanes, x -= float{lanes})
      add(inset, ~typename V::Ints{});
    add(last_inset, V::lane_numbers() >= static_cast<float>(last_inset + lanes - side));
    return sums;
  }

  /// Lane i of the result is the sum of the lanes of `moments(first + i)`, added in pairs.
  template <std::size_t Windows = V::lanes, class MomentsOf>
  static Moments sum_each(MomentsOf moments, std::size_t first) noexcept {
    if constexpr (Windows == 1) {
      return moments(first);
    } else {
      const Moments a = sum_each<Windows / 2>(moments, first);
      const Moments b = sum_each<Windows / 2>(moments, first + Windows / 2);
      const auto add = [](Floats p, Floats q) {
        return V::template evens<Windows>(p, q) + V::template odds<Windows>(p, q);
      };
      return {add(a.flux, b.flux), add(a.x, b.x), add(a.y, b.y), IsMatched ? add(a.signal, b.signal) : Floats{}};
    }
  }

  static void store(const BandWork& work, std::uint32_t first, std::uint32_t count, const Moments& sums) noexcept {
    CentroidSlopes<V>(work, first)
        .store(IsMatched ? sums.centroid(work.sensor->window) : Centroid<V>::of_moments(sums.flux, sums.x, sums.y),
               count);
  }

  // The sums of the columns in hand, and for each window the place behind its last. The first vector stays free, for
  // the lanes that reach past the first window's left edge.
  // NOLINTNEXTLINE(*-c-arrays): see simd.hpp on inline functions.
  alignas(cache_line_bytes) float sums_[column_rows<IsMatched> * room];
  std::uint32_t ends_[most_windows + lanes];  // NOLINT(*-c-arrays)
  const BandWork& work_;
  const std::ptrdiff_t side_;
};

}  // namespace tau0::cpu
