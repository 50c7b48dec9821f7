// Computes wavefront curvatures: the divergence of the slopes over each 2×2 block of fully lit lenslets. They have no
// tilt and little power at low spatial frequencies, so a layer is one sharp peak in their covariance: at its wind shift
// for a time lag, and at its parallax between two guide stars (SLODAR).
#pragma once

#include <array>

#include "rtc/tools/analysis/correlator.hpp"
#include "rtc/tools/analysis/lenslets.hpp"
#include "rtc/tools/analysis/telemetry_reader.hpp"

namespace tau0::analysis {

/// Turns blocks into rows of curvatures, each the mean of a few frames, with the sensors side by side.
class CurvatureStream {
 public:
  using Visitor = std::function<void(std::span<const float> row, bool follows)>;

  /// The sensors have one geometry. Throws InputError if they have too few fully lit lenslets.
  CurvatureStream(const Loop& loop, std::vector<Lenslets> sensors);

  [[nodiscard]] const std::vector<Lenslets>& sensors() const noexcept { return sensors_; }
  [[nodiscard]] std::size_t width() const noexcept { return row_.size(); }
  [[nodiscard]] double row_s() const noexcept { return row_s_; }
  /// For a correlator's first segments.
  [[nodiscard]] std::size_t segment_rows() const noexcept { return std::max<std::size_t>(1, 128 / frames_per_row_); }
  /// Pairs each curvature of one sensor with that of another which lies `offset` lenslets further.
  [[nodiscard]] std::vector<Cell> cells(std::size_t from, std::size_t to, Point offset) const;

  void add(const Block& block, const Visitor& visit);

 private:
  std::vector<Lenslets> sensors_;
  std::vector<std::array<std::uint32_t, 4>> corners_;  ///< The four subapertures of each curvature, row-major.
  std::vector<std::int32_t> of_subaperture_;           ///< The curvature that starts there, or −1.
  std::size_t frames_per_row_;
  double row_s_;
  std::vector<float> row_;
  std::size_t summed_ = 0;
  bool follows_ = false;
};

/// A covariance map: a correlator's cells, binned by their offset.
class OffsetMap {
 public:
  struct Bin {
    std::size_t from = 0;
    std::size_t to = 0;
    Point offset;
    std::size_t pairs = 0;
  };

  /// A bin with too few pairs is left out.
  void add(const CurvatureStream& stream, std::size_t from, std::size_t to, Point offset);
  [[nodiscard]] const std::vector<Bin>& bins() const noexcept { return bins_; }
  [[nodiscard]] const std::vector<Cell>& cells() const noexcept { return cells_; }
  /// The mean covariance in each bin, of a correlator with these cells.
  [[nodiscard]] std::vector<double> means(const Correlator& correlator, std::optional<std::size_t> left_out) const;

 private:
  std::vector<Bin> bins_;
  std::vector<Cell> cells_;
};

double weighted_dot(std::span<const double> weights, std::span<const double> a, std::span<const double> b);

}  // namespace tau0::analysis
