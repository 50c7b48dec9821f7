#include "rtc/tools/analysis/sensor_covariance.hpp"

#include <cmath>

#include "rtc/base/wide_vectors.hpp"

namespace tau0::analysis {
namespace {

constexpr int near_squared = 5;
constexpr int short_squared = 17;
constexpr std::size_t first_slope_segment = 128;
// The turbulence is smooth from frame to frame, so a fourth difference is all noise, of 70 times its variance.
constexpr std::size_t noise_order = 4;
constexpr double noise_factor = 70;

/// Replaces the values with their change since the last call.
TAU0_WIDE_VECTORS void take_difference(std::span<float> values, std::span<float> past) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] -= std::exchange(past[i], values[i]);
}

TAU0_WIDE_VECTORS void add_squares(std::span<const float> values, std::span<float> squares) {
  for (std::size_t i = 0; i < values.size(); ++i) squares[i] += values[i] * values[i];
}

}  // namespace

SensorCovariance::SensorCovariance(Lenslets lenslets)
    : lenslets_(std::move(lenslets)),
      correlator_(2 * lenslets_.count(), 0, choose_cells(), first_slope_segment),
      past_(noise_order * 2 * lenslets_.count()),
      noise_(2 * lenslets_.count()) {}

std::vector<Cell> SensorCovariance::choose_cells() {
  const auto count = static_cast<std::uint32_t>(lenslets_.count());
  std::vector<Cell> cells;
  cells.reserve(2 * std::size_t{count});
  for (std::uint32_t slope = 0; slope < 2 * count; ++slope) cells.push_back(Cell{slope, slope});
  for (std::uint32_t slope = 0; slope < 2 * count; ++slope) {
    const Point position = lenslets_.positions[slope % count];
    for (int offset = 0; offset < 25; ++offset) {
      const Point step{offset % 5 - 2, offset / 5 - 2};
      const auto subaperture = lenslets_.at(position.x + step.x, position.y + step.y);
      if (!subaperture || step.x * step.x + step.y * step.y > near_squared) continue;
      for (const std::uint32_t other : {*subaperture, count + *subaperture}) {
        if (other < slope) cells.push_back(Cell{slope, other});
      }
    }
  }
  near_cells_ = cells.size();
  const int farthest = lenslets_.across / 2;
  for (int index = 1; index < (farthest + 1) * (farthest + 1); ++index) {
    const auto [y, x] = std::div(index, farthest + 1);
    const int squared = x * x + y * y;
    if (squared > farthest * farthest || (squared > short_squared && x != 0 && y != 0 && x != y)) continue;
    separations_.push_back(Point{x, y});
  }
  // In the matrix's order, which is the quickest to gather.
  for (std::uint32_t slope = 0; slope < 2 * count; ++slope) {
    if (lenslets_.is_whole(slope % count)) add_pairs(slope, cells);
  }
  return cells;
}

void SensorCovariance::add_pairs(std::uint32_t slope, std::vector<Cell>& cells) {
  const auto count = static_cast<std::uint32_t>(lenslets_.count());
  const Point position = lenslets_.positions[slope % count];
  for (std::uint32_t separation = 0; separation < separations_.size(); ++separation) {
    const Point apart = separations_[separation];
    const Point step = slope < count ? apart : Point{apart.y, apart.x};
    for (const int sign : {1, -1}) {
      const auto other = lenslets_.at(position.x - sign * step.x, position.y - step.y);
      if (!other || !lenslets_.is_whole(*other) || (sign < 0 && step.x * step.y == 0)) continue;
      pairs_.push_back(Pair{static_cast<std::uint32_t>(cells.size()), separation});
      cells.push_back(Cell{slope, slope / count * count + *other});
    }
  }
}

void SensorCovariance::add(const Block& block) {
  const std::size_t width = block.slopes.size() / block.frames;
  const std::size_t count = noise_.size();
  std::vector<float> difference;
  std::vector<float> noise(count);
  std::vector<float> measured(count);
  if (!block.follows) run_ = 0;
  for (std::size_t frame = 0; frame < block.frames; ++frame) {
    const std::size_t first = frame * width + lenslets_.first_slope;
    const auto row = block.open_slopes.subspan(first, count);
    correlator_.add(row, true);
    add_squares(block.slopes.subspan(first, count), measured);
    difference.assign(row.begin(), row.end());
    for (std::size_t order = 0; order < noise_order; ++order)
      take_difference(difference, std::span(past_).subspan(order * count, count));
    if (run_++ < noise_order) continue;
    add_squares(difference, noise);
    ++differences_;
  }
  for (std::size_t i = 0; i < count; ++i) {
    noise_[i] += noise[i];
    measured_squares_ += measured[i];
  }
}

// The mean of a run has turbulence beside the static aberration. The scatter of the segments' means tells how much.
void SensorCovariance::finish() {
  correlator_.finish();
  for (double& squares : noise_) squares /= noise_factor * static_cast<double>(std::max<std::size_t>(differences_, 1));
  lost_ = correlator_.covariances();
  const std::vector<double> within = correlator_.covariances_within();
  const double others = std::max(static_cast<double>(correlator_.segments()) - 1, 1.0);
  for (std::size_t c = 0; c < lost_.size(); ++c) lost_[c] = (lost_[c] - within[c]) / others;
}

std::vector<double> SensorCovariance::covariances(std::optional<std::size_t> left_out) const {
  std::vector<double> result = correlator_.covariances(left_out);
  for (std::size_t c = 0; c < result.size(); ++c) result[c] += lost_[c] - (c < noise_.size() ? noise_[c] : 0);
  return result;
}

double SensorCovariance::measured_rms_px() const noexcept {
  return std::sqrt(measured_squares_ / static_cast<double>(correlator_.count() * noise_.size()));
}

}  // namespace tau0::analysis
