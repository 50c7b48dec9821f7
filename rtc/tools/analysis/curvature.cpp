#include "rtc/tools/analysis/curvature.hpp"

#include <cmath>

namespace tau0::analysis {
namespace {

constexpr double blurring_wind_m_s = 40;  // It crosses one lenslet in the frames of a row.
constexpr std::size_t least_curvatures = 9;
constexpr std::size_t least_bin_pairs = 4;

}  // namespace

CurvatureStream::CurvatureStream(const Loop& loop, std::vector<Lenslets> sensors)
    : sensors_(std::move(sensors)),
      of_subaperture_(sensors_[0].count(), -1),
      frames_per_row_(
          static_cast<std::size_t>(std::max(1.0, sensors_[0].side_m / blurring_wind_m_s * loop.system.rate_hz))),
      row_s_(static_cast<double>(frames_per_row_) / loop.system.rate_hz) {
  const Lenslets& grid = sensors_[0];
  for (std::size_t w = 0; w < grid.count(); ++w) {
    std::array<std::uint32_t, 4> corners{};
    std::size_t whole = 0;
    for (const Point step : {Point{0, 0}, Point{1, 0}, Point{0, 1}, Point{1, 1}}) {
      const auto subaperture = grid.at(grid.positions[w].x + step.x, grid.positions[w].y + step.y);
      if (subaperture && grid.is_whole(*subaperture)) corners.at(whole++) = *subaperture;
    }
    if (whole < corners.size()) continue;
    of_subaperture_[w] = static_cast<std::int32_t>(corners_.size());
    corners_.push_back(corners);
  }
  if (corners_.size() < least_curvatures) throw InputError("the sensor has too few lenslets that are wholly lit");
  row_.resize(corners_.size() * sensors_.size());
}

std::vector<Cell> CurvatureStream::cells(std::size_t from, std::size_t to, Point offset) const {
  std::vector<Cell> found;
  for (std::size_t c = 0; c < corners_.size(); ++c) {
    const Point position = sensors_[0].positions[corners_[c][0]];
    const auto subaperture = sensors_[0].at(position.x + offset.x, position.y + offset.y);
    if (!subaperture || of_subaperture_[*subaperture] < 0) continue;
    found.push_back(Cell{
        static_cast<std::uint32_t>(from * corners_.size() + c),
        static_cast<std::uint32_t>(to * corners_.size()) + static_cast<std::uint32_t>(of_subaperture_[*subaperture])});
  }
  return found;
}

void CurvatureStream::add(const Block& block, const Visitor& visit) {
  const std::size_t slopes = block.slopes.size() / block.frames;
  if (!block.follows) {
    summed_ = 0;
    follows_ = false;
  }
  for (std::size_t frame = 0; frame < block.frames; ++frame) {
    if (summed_ == 0) std::ranges::fill(row_, 0);
    auto sum = row_.begin();
    for (const Lenslets& sensor : sensors_) {
      const float* x = &block.open_slopes[frame * slopes + sensor.first_slope];
      const float* y = x + sensor.count();
      const auto arcsec =
          static_cast<float>(sensor.pixel_rad / radians_per_arcsec / static_cast<double>(frames_per_row_));
      for (const auto [a, b, c, d] : corners_)
        *sum++ += arcsec * (x[b] - x[a] + x[d] - x[c] + y[c] - y[a] + y[d] - y[b]);
    }
    if (++summed_ < frames_per_row_) continue;
    visit(row_, std::exchange(follows_, true));
    summed_ = 0;
  }
}

void OffsetMap::add(const CurvatureStream& stream, std::size_t from, std::size_t to, Point offset) {
  const std::vector<Cell> cells = stream.cells(from, to, offset);
  if (cells.size() < least_bin_pairs) return;
  bins_.push_back(Bin{from, to, offset, cells.size()});
  cells_.insert(cells_.end(), cells.begin(), cells.end());
}

std::vector<double> OffsetMap::means(const Correlator& correlator, std::optional<std::size_t> left_out) const {
  const std::vector<double> covariances = correlator.covariances(left_out);
  std::vector<double> result;
  result.reserve(bins_.size());
  for (const double* first = covariances.data(); const Bin& bin : bins_) {
    result.push_back(std::accumulate(first, first + bin.pairs, 0.0) / static_cast<double>(bin.pairs));
    first += bin.pairs;
  }
  return result;
}

double weighted_dot(std::span<const double> weights, std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += weights[i] * a[i] * b[i];
  return sum;
}

}  // namespace tau0::analysis
