// Accumulates the covariance of one Shack-Hartmann WFS's pseudo open-loop slopes, for the pairs of subapertures that
// its gains and r0 are estimated from, and the noise of each slope.
#pragma once

#include "rtc/tools/analysis/correlator.hpp"
#include "rtc/tools/analysis/lenslets.hpp"
#include "rtc/tools/analysis/telemetry_reader.hpp"

namespace tau0::analysis {

class SensorCovariance {
 public:
  /// The slopes of two fully lit subapertures along one axis.
  struct Pair {
    std::uint32_t cell;
    std::uint32_t separation;
  };

  explicit SensorCovariance(Lenslets lenslets);

  void add(const Block& block);
  void finish();

  [[nodiscard]] const Lenslets& lenslets() const noexcept { return lenslets_; }
  [[nodiscard]] const Correlator& correlator() const noexcept { return correlator_; }
  /// In lenslets: x along the slopes' axis, and y across it. All short ones, and longer ones in three directions.
  [[nodiscard]] std::span<const Point> separations() const noexcept { return separations_; }
  [[nodiscard]] std::span<const Pair> pairs() const noexcept { return pairs_; }
  /// The first cells are the slopes' variances, in order. Then, up to this one, come all pairs of nearby slopes.
  [[nodiscard]] std::size_t near_cells() const noexcept { return near_cells_; }

  /// For each cell, in pixels², over all segments or all but one. The noise is subtracted, and the turbulence that was
  /// removed with the mean is put back.
  [[nodiscard]] std::vector<double> covariances(std::optional<std::size_t> left_out = {}) const;
  /// The variance of each slope's white noise, in pixels².
  [[nodiscard]] const std::vector<double>& noise() const noexcept { return noise_; }
  /// The rms of the slopes as measured, about their references.
  [[nodiscard]] double measured_rms_px() const noexcept;
  /// Whether some run of frames was long enough to tell the noise.
  [[nodiscard]] bool knows_noise() const noexcept { return differences_ >= 100; }

 private:
  std::vector<Cell> choose_cells();
  void add_pairs(std::uint32_t slope, std::vector<Cell>& cells);

  Lenslets lenslets_;
  std::vector<Point> separations_;
  std::vector<Pair> pairs_;
  std::size_t near_cells_ = 0;
  Correlator correlator_;
  std::vector<float> past_;  ///< The last frame's slopes, and their first three differences.
  std::size_t run_ = 0;
  std::size_t differences_ = 0;
  std::vector<double> noise_;
  double measured_squares_ = 0;
  std::vector<double> lost_;
};

}  // namespace tau0::analysis
