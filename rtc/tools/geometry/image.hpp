// A camera's frame as numbers, and the robust statistics that the search for spots and pupils needs.
#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "rtc/base/statistics.hpp"

namespace tau0::geometry {

/// In pixels. Whole numbers are the centres of pixels.
struct Position {
  double x = 0;
  double y = 0;

  friend Position operator+(Position a, Position b) { return {a.x + b.x, a.y + b.y}; }
  friend Position operator-(Position a, Position b) { return {a.x - b.x, a.y - b.y}; }
  friend Position operator*(double factor, Position a) { return {factor * a.x, factor * a.y}; }
  [[nodiscard]] double length() const { return std::hypot(x, y); }
  /// From x towards y.
  [[nodiscard]] Position rotated(double radians) const {
    return std::cos(radians) * *this + std::sin(radians) * Position{-y, x};
  }
};

inline int nearest_integer(double value) {
  return static_cast<int>(std::floor(value + 0.5));
}

struct Image {
  int width = 0;
  int height = 0;
  std::vector<float> values;

  Image() = default;
  Image(int columns, int rows, float value = 0)
      : width(columns),
        height(rows),
        values(static_cast<std::size_t>(columns) * static_cast<std::size_t>(rows), value) {}

  [[nodiscard]] bool has(int x, int y) const noexcept { return x >= 0 && y >= 0 && x < width && y < height; }
  [[nodiscard]] float& at(int x, int y) noexcept { return values[index(x, y)]; }
  [[nodiscard]] float at(int x, int y) const noexcept { return values[index(x, y)]; }
  [[nodiscard]] float at_or_zero(int x, int y) const noexcept { return has(x, y) ? at(x, y) : 0; }
  /// Bilinear, and 0 off the image.
  [[nodiscard]] double sample(Position position) const;

  /// Calls `visit(x, y)` for each pixel, row by row.
  template <class Visit>
  void each_pixel(Visit visit) const {
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) visit(x, y);
    }
  }

 private:
  [[nodiscard]] std::size_t index(int x, int y) const noexcept {
    return static_cast<std::size_t>(y) * static_cast<std::size_t>(width) + static_cast<std::size_t>(x);
  }
};

Image transposed(const Image& image);

/// The median of the values that reach `least`.
float median_from(std::vector<float> values, float least);

/// In rising order. The image is mirrored at its edges.
std::array<float, 8> sorted_neighbours(const Image& image, int x, int y);

/// The standard deviation of a pixel in the darker half of the image, or in its unlit part if that is far less.
float noise_of(const Image& image);
/// Likewise, where the image reaches this level.
float noise_from(const Image& image, float least);
/// The median of each 3 × 3 pixels.
Image median_filtered(const Image& image);
/// Between the brightest and the dimmest of those medians.
float contrast_of(const Image& image);

/// A pixel far brighter than its neighbours: a hot one, or the core of an undersampled spot.
struct Spike {
  int x = 0;
  int y = 0;
  float surroundings = 0;
  float height = 0;         ///< Above those.
  bool is_in_line = false;  ///< Part of a hot row or column.
  bool is_highest = false;  ///< Than all its neighbours.

  [[nodiscard]] Position position() const { return {static_cast<double>(x), static_cast<double>(y)}; }
};
std::vector<Spike> find_spikes(const Image& image, float noise);
/// Far below the image's dimmest part, as a frame counter that has just begun. Their heights are negative.
std::vector<Spike> find_cold_pixels(const Image& image, float noise);
/// With their surroundings in their place.
Image without(Image image, std::span<const Spike> spikes);

}  // namespace tau0::geometry
