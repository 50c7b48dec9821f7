// The peaks of an image's spatial spectrum.
#pragma once

#include <algorithm>
#include <complex>

#include "rtc/base/fourier/fft.hpp"
#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

/// The modulus of an image's Fourier transform. Frequencies are in cycles a pixel.
class Spectrum {
 public:
  explicit Spectrum(const Image& image) : width_(padded(image.width)), height_(padded(image.height)) {
    modulus_ = Image(width_ / 2 + 1, height_);
    Fft fft;
    const auto row_length = static_cast<std::size_t>(modulus_.width);
    std::vector rows(static_cast<std::size_t>(height_), std::vector<std::complex<float>>(row_length));
    Image line(width_, 1);
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < image.width; ++x) line.at(x, 0) = image.at(x, y);
      fft.transform(line.values, rows[static_cast<std::size_t>(y)]);
    }
    std::vector<std::complex<float>> column(rows.size());
    std::vector<std::complex<float>> spectrum(rows.size());
    for (int x = 0; x < modulus_.width; ++x) {
      for (std::size_t y = 0; y < rows.size(); ++y) column[y] = rows[y][static_cast<std::size_t>(x)];
      fft.transform(column, spectrum);
      for (int y = 0; const std::complex<float> value : spectrum) modulus_.at(x, y++) = std::abs(value);
    }
  }

  /// The highest of those within 65° of x.
  [[nodiscard]] std::vector<Position> peaks() const {
    const float least = quantile(modulus_.values, 0.9);
    std::vector<Position> found;
    modulus_.each_pixel([&](int x, int row) {
      const int y = row > height_ / 2 ? row - height_ : row;
      const Position frequency = frequency_of(x, y);
      if (std::abs(frequency.y) < 2.2 * frequency.x && at(x, y) > least && highest_near(x, y, 1) == std::pair(x, y))
        found.push_back(refined(x, y));
    });
    std::ranges::stable_sort(found, std::greater(), [&](Position frequency) { return at(frequency); });
    found.resize(std::min(found.size(), most_peaks));
    return found;
  }

  /// In any direction, from this frequency on.
  [[nodiscard]] Position highest_peak(double least_frequency) const {
    std::pair best(0, 0);
    float highest = 0;
    modulus_.each_pixel([&](int x, int row) {
      const int y = row > height_ / 2 ? row - height_ : row;
      if (modulus_.at(x, row) <= highest || frequency_of(x, y).length() < least_frequency) return;
      highest = modulus_.at(x, row);
      best = {x, y};
    });
    return refined(best.first, best.second);
  }

  /// The highest peak within 3% of a frequency: neither the optics nor the pixels need be quite square.
  [[nodiscard]] Position peak_near(Position frequency) const {
    const int reach = std::max(1, nearest_integer(0.03 * frequency.length() * std::max(width_, height_)));
    const auto [x, y] =
        highest_near(nearest_integer(frequency.x * width_), nearest_integer(frequency.y * height_), reach);
    return refined(x, y);
  }

  [[nodiscard]] double at(Position frequency) const {
    return at(nearest_integer(frequency.x * width_), nearest_integer(frequency.y * height_));
  }

 private:
  static constexpr std::size_t most_peaks = 5000;  // Noise gives a large frame a hundred times as many.
  static constexpr int most_padded_side = 4096;

  /// Twice the side keeps a peak from falling between two bins.
  static int padded(int side) {
    const auto least = static_cast<std::size_t>(std::max(side, std::min(2 * side, most_padded_side)));
    return 2 * static_cast<int>(Fft::fast_length((least + 1) / 2));
  }

  [[nodiscard]] Position frequency_of(double x, double y) const { return {x / width_, y / height_}; }

  [[nodiscard]] float at(int x, int y) const {
    const auto wrapped = [](int value, int side) { return (value % side + side) % side; };
    const int sign = wrapped(x, width_) <= width_ / 2 ? 1 : -1;
    return modulus_.at(wrapped(sign * x, width_), wrapped(sign * y, height_));
  }

  [[nodiscard]] std::pair<int, int> highest_near(int x, int y, int reach) const {
    std::pair best(x, y);
    for (int j = y - reach; j <= y + reach; ++j) {
      for (int i = x - reach; i <= x + reach; ++i) {
        if (at(i, j) > at(best.first, best.second)) best = {i, j};
      }
    }
    return best;
  }

  /// The top of a parabola through the bin and its neighbours.
  [[nodiscard]] Position refined(int x, int y) const {
    const auto shift = [&](double before, double after) {
      const double curvature = 2 * at(x, y) - before - after;
      return curvature > 0 ? std::clamp((after - before) / (2 * curvature), -0.5, 0.5) : 0;
    };
    return frequency_of(x + shift(at(x - 1, y), at(x + 1, y)), y + shift(at(x, y - 1), at(x, y + 1)));
  }

  int width_;
  int height_;
  Image modulus_;
};

}  // namespace tau0::geometry
