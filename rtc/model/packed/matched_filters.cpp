#include "rtc/model/packed/matched_filters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "rtc/model/packed/layout.hpp"

namespace tau0 {
namespace {

constexpr float masked_pixel = -1;  // In a spot, which has no other negative value.

/// The images whose weighted sums are constrained. A filter is a sum of them, divided by the pixels' variances.
namespace pattern {
enum : std::size_t { spot, along_x, along_y, background, right, left, down, up, count };
}
using PerPattern = std::array<double, pattern::count>;
using PatternMatrix = std::array<PerPattern, pattern::count>;

double inner(const PerPattern& a, const PerPattern& b) noexcept {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// The mix of patterns with these sums. A miss by a pattern's tolerance costs as much as the plain filter for `own`
/// has noise. A singular matrix gives values that are huge or not finite.
PerPattern solve_constraints(PatternMatrix gram, std::size_t own, const PerPattern& tolerances, PerPattern sums) {
  const double scale = gram[own][own];
  for (std::size_t i = 0; i < pattern::count; ++i) gram[i][i] += tolerances[i] * tolerances[i] * scale;
  for (std::size_t i = 0; i < pattern::count; ++i) {
    for (std::size_t j = i + 1; j < pattern::count; ++j) {
      const double factor = gram[i][j] / gram[i][i];
      for (std::size_t k = j; k < pattern::count; ++k) gram[j][k] -= factor * gram[i][k];
      sums[j] -= factor * sums[i];
    }
  }
  for (std::size_t i = pattern::count; i-- > 0;) {
    for (std::size_t k = i + 1; k < pattern::count; ++k) sums[i] -= gram[i][k] * sums[k];
    sums[i] /= gram[i][i];
  }
  return sums;
}

class FilterDesigner {
 public:
  FilterDesigner(std::size_t side, double read_noise, double counts_per_electron)
      : side_(side),
        stride_(side + 2 * margin),
        read_noise_(read_noise),
        read_variance_(read_noise * read_noise / counts_per_electron),
        image_(stride_ * stride_),
        weighted_(side * side) {}

  void design(std::span<const float> spot, std::span<float> weights) {
    fill_image(spot);
    if (is_resolved() && match(spot, weights)) return;
    for_each_pixel([&](std::size_t i, std::size_t x, std::size_t y) {
      weights[i] = static_cast<float>(from_centre(x));
      weights[spot.size() + i] = static_cast<float>(from_centre(y));
      weights[2 * spot.size() + i] = 1;
    });
  }

 private:
  static constexpr std::size_t margin = 3;  // What the derivative reaches.

  template <class Action>
  void for_each_pixel(Action action) const {
    for (std::size_t y = 0, i = 0; y < side_; ++y) {
      for (std::size_t x = 0; x < side_; ++x, ++i) action(i, x, y);
    }
  }
  [[nodiscard]] double from_centre(std::size_t place) const noexcept {
    return static_cast<double>(place) - static_cast<double>(side_ - 1) / 2;
  }
  double* at(std::size_t x, std::size_t y) noexcept { return &image_[(y + margin) * stride_ + x + margin]; }

  [[nodiscard]] double mean_of_neighbours(std::span<const float> spot, std::size_t x, std::size_t y) const {
    double sum = 0;
    double count = 0;
    // Beyond the first row or column, the place wraps round to a large number.
    for (const auto& [u, v] : {std::pair(x - 1, y), std::pair(x + 1, y), std::pair(x, y - 1), std::pair(x, y + 1)}) {
      if (u >= side_ || v >= side_ || spot[v * side_ + u] == masked_pixel) continue;
      sum += spot[v * side_ + u];
      ++count;
    }
    return count > 0 ? sum / count : 0;
  }

  /// Neither a masked pixel nor the window's edge moves with the spot, so neither may show in its derivative. Beyond
  /// the edge, it goes on falling by the same factor, or stays level.
  void fill_image(std::span<const float> spot) {
    for_each_pixel([&](std::size_t i, std::size_t x, std::size_t y) {
      *at(x, y) = spot[i] == masked_pixel ? mean_of_neighbours(spot, x, y) : spot[i];
    });
    const auto extend = [](double* edge, std::ptrdiff_t outward) {
      const double factor = edge[-outward] > *edge ? *edge / edge[-outward] : 1;
      for (std::size_t k = 0; k < margin; ++k, edge += outward) edge[outward] = *edge * factor;
    };
    const auto row = static_cast<std::ptrdiff_t>(stride_);
    for (std::size_t i = 0; i < side_; ++i) {
      extend(at(0, i), -1);
      extend(at(side_ - 1, i), 1);
      extend(at(i, 0), -row);
      extend(at(i, side_ - 1), row);
    }
  }

  /// Whether neighbours are correlated, as they are not in noise, in an even window or round one bright pixel.
  bool is_resolved() {
    constexpr double least_correlation = 0.25;
    mean_ = 0;
    peak_ = 0;
    for_each_pixel([&](std::size_t /*i*/, std::size_t x, std::size_t y) {
      mean_ += *at(x, y);
      peak_ = std::max(peak_, *at(x, y));
    });
    mean_ /= static_cast<double>(side_ * side_);
    double squares = 0;
    double products = 0;
    for_each_pixel([&](std::size_t /*i*/, std::size_t x, std::size_t y) {
      const double own = *at(x, y) - mean_;
      squares += own * own;
      products += own * ((x > 0 ? *at(x - 1, y) - mean_ : 0) + (y > 0 ? *at(x, y - 1) - mean_ : 0));
    });
    return side_ >= least_matched_window && products > 2 * least_correlation * squares;
  }

  [[nodiscard]] PerPattern patterns_at(const double* p) const noexcept {
    const auto derivative = [p](std::ptrdiff_t step) {
      return (p[-step] - p[step]) * 0.75 - (p[-2 * step] - p[2 * step]) * 0.15 +
             (p[-3 * step] - p[3 * step]) * (1.0 / 60);
    };
    const auto row = static_cast<std::ptrdiff_t>(stride_);
    return {*p, derivative(1), derivative(row), mean_, p[-1], p[1], p[-row], p[row]};
  }

  /// False if the spot says too little of its position.
  bool match(std::span<const float> spot, std::span<float> weights) {
    using namespace pattern;  // NOLINT(*-using-namespace)
    PatternMatrix gram{};
    double flux = 0;
    std::array<double, 2> moments{};
    for_each_pixel([&](std::size_t i, std::size_t x, std::size_t y) {
      weighted_[i] = {};
      if (spot[i] == masked_pixel) return;
      const PerPattern own = patterns_at(at(x, y));
      // A spot moves, so a pixel has some of its neighbours' photon noise.
      const double photons = (2 * own[pattern::spot] + own[right] + own[left] + own[down] + own[up]) * (1.0 / 6);
      const double precision = 1 / (read_variance_ + photons + peak_ * 0.01);
      for (std::size_t j = 0; j < count; ++j) {
        weighted_[i][j] = own[j] * precision;
        for (std::size_t k = j & ~std::size_t{1}; k < count; ++k) gram[j][k] += own[j] * precision * own[k];
      }
      flux += spot[i];
      moments = {moments[0] + spot[i] * from_centre(x), moments[1] + spot[i] * from_centre(y)};
    });
    for (std::size_t j = 0; j < count; ++j) {
      for (std::size_t k = 0; k < j; ++k) gram[j][k] = gram[k][j];
    }

    std::array<PerPattern, filter_planes> mixes{};
    const PerPattern& signal = mixes[2] = solve_constraints(gram, pattern::spot, {0, 0, 0, 0.03, 0.3, 0.3, 0.3, 0.3},
                                                            {flux, 0, 0, 0, flux, flux, flux, flux});
    for (std::size_t axis = 0; axis < 2; ++axis) {
      PerPattern sums{};
      sums[along_x + axis] = flux;
      sums[right + 2 * axis] = inner(gram[right + 2 * axis], signal);
      sums[left + 2 * axis] = -inner(gram[left + 2 * axis], signal);
      mixes[axis] = solve_constraints(gram, along_x + axis, {0, 0, 0, 0.1, 0.1, 0.1, 0.1, 0.1}, sums);
      for (std::size_t j = 0; j < count; ++j) mixes[axis][j] += moments[axis] / flux * signal[j];
    }

    // A frame's signal is compared with its flux, to which clipped noise adds a pedestal that the spot lacks.
    const double scale = std::min(1 + 0.4 * read_noise_ * static_cast<double>(spot.size()) / flux, 4.0);
    const double largest = 16.0 * static_cast<double>(side_);
    for (std::size_t plane = 0; plane < filter_planes; ++plane) {
      for (std::size_t i = 0; i < spot.size(); ++i) {
        const double weight = inner(mixes[plane], weighted_[i]);
        if (!(std::abs(weight) <= largest)) return false;
        weights[plane * spot.size() + i] = static_cast<float>(scale * weight);
      }
    }
    return true;
  }

  std::size_t side_;
  std::size_t stride_;
  double read_noise_;
  double read_variance_;       ///< Over the counts per electron, so that a pixel's photon variance is its value.
  std::vector<double> image_;  ///< The spot, with a margin.
  double mean_ = 0;
  double peak_ = 0;
  std::vector<PerPattern> weighted_;  ///< For each pixel, over its variance.
};

std::vector<float> masked_spots(const Sensor& sensor, const SensorCalibration& calibration) {
  const std::size_t side = sensor.window;
  std::vector<float> spots(sensor.subapertures.size() * side * side);
  for (std::size_t at = 0; const Point& corner : sensor.subapertures) {
    const float* given = &calibration.spot[at % calibration.spot.size()];
    std::size_t row = static_cast<std::size_t>(corner.y) * sensor.width + static_cast<std::size_t>(corner.x);
    for (std::size_t y = 0; y < side; ++y, row += sensor.width, given += side, at += side) {
      for (std::size_t x = 0; x < side; ++x) {
        const bool is_masked = calibration.is_bad(row + x) || calibration.flat[row + x] == 0;
        spots[at + x] = is_masked ? masked_pixel : std::max(given[x], 0.0F);
      }
    }
  }
  return spots;
}

std::shared_ptr<const SensorFilters> with_weights(SensorFilters filters, std::size_t side) {
  const std::size_t pixels = side * side;
  filters.weights.resize(filter_planes * filters.spots.size());
  FilterDesigner designer(side, filters.read_noise, filters.counts_per_electron);
  for (std::size_t first = 0; first < filters.spots.size(); first += pixels) {
    designer.design(std::span(filters.spots).subspan(first, pixels),
                    std::span(filters.weights).subspan(filter_planes * first, filter_planes * pixels));
  }
  return std::make_shared<const SensorFilters>(std::move(filters));
}

}  // namespace

void MatchedFilters::prepare(const System& system, const Parameters& parameters) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (system.sensors[s].centroider == Centroider::matched_filter) provide(system, parameters, s, &Kept::prepared);
  }
}

std::shared_ptr<const SensorFilters> MatchedFilters::stage(const System& system, const Parameters& parameters,
                                                           std::size_t sensor) {
  return provide(system, parameters, sensor, &Kept::staged);
}

std::shared_ptr<const SensorFilters> MatchedFilters::provide(const System& system, const Parameters& parameters,
                                                             std::size_t sensor,
                                                             std::shared_ptr<const SensorFilters> Kept::*place) {
  const SensorCalibration& calibration = parameters.sensors[sensor];
  SensorFilters wanted{calibration.read_noise, calibration.counts_per_electron,
                       masked_spots(system.sensors[sensor], calibration)};
  std::unique_lock lock(mutex_);
  const Kept kept = kept_.at(sensor);
  lock.unlock();
  const auto fits = [&](const std::shared_ptr<const SensorFilters>& known) {
    return known && known->read_noise == wanted.read_noise &&
           known->counts_per_electron == wanted.counts_per_electron && known->spots == wanted.spots;
  };
  std::shared_ptr<const SensorFilters> filters = fits(kept.prepared) ? kept.prepared : kept.staged;
  if (!fits(filters)) filters = with_weights(std::move(wanted), system.sensors[sensor].window);
  lock.lock();
  return kept_.at(sensor).*place = filters;
}

}  // namespace tau0
