// Fills this rank's rows of the three matrices of tomography.
#pragma once

#include "rtc/base/algebra/distributed.hpp"
#include "rtc/tools/reconstruction/tomography_solver.hpp"

namespace tau0::reconstruction {

class TomographyTerms {
 public:
  explicit TomographyTerms(const TomographyProblem& problem);

  [[nodiscard]] std::size_t slope_count() const noexcept { return first_slopes_.back(); }

  /// ⟨HᵀH⟩ + penalty, and ⟨cov(s, φ)·H⟩, which is slopes × actuators. Returns each actuator's penalty.
  std::vector<double> fit_field(algebra::Cholesky& overlaps, algebra::DistributedMatrix& with_slopes,
                                const algebra::Progress& progress) const;
  /// cov(s, s), with the noise. The slopes that this result does not use get rows of the identity there, and rows of
  /// zeros in `with_slopes`.
  void fill_slopes(std::size_t result, algebra::Cholesky& covariance, algebra::DistributedMatrix& with_slopes,
                   const algebra::Progress& progress) const;

 private:
  using RowBlock = algebra::DistributedMatrix::RowBlock;
  /// The rows of a block that belong to one sensor.
  struct Run {
    std::size_t sensor = 0;
    std::size_t first = 0;  ///< Among the sensor's slopes.
    RowBlock rows;
  };

  [[nodiscard]] std::vector<Run> runs_of(std::span<const RowBlock> blocks) const;
  [[nodiscard]] algebra::Dense covariance_with(const Beam& beam, const Run& run) const;
  void fill_run(std::size_t result, const Run& run) const;

  const TomographyProblem* problem_;
  LayeredTurbulence turbulence_;
  std::vector<std::size_t> first_slopes_{0};  ///< Of each sensor, and the end.
};

}  // namespace tau0::reconstruction
