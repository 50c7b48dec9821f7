#include "rtc/tools/reconstruction/tomography_terms.hpp"

#include "rtc/base/algebra/routines.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0::reconstruction {
namespace {

using SlopeRows = algebra::DistributedMatrix::RowBlock;

/// A centroid is not quite the mean gradient, nor the profile quite right. This share of a slope's variance counts as
/// noise, however bright the star.
constexpr double model_error = 0.005;
/// What an entry takes, roughly, as a number of BLAS's multiplications.
constexpr double work_per_entry = 1000;

/// Adds weight·(sparse·dense)ᵀ to the rows, from a column on and as far as they reach.
void add_transposed_product(const SlopeRows& rows, std::size_t first_column, const algebra::Sparse& sparse,
                            const algebra::Dense& dense, double weight) {
  constexpr std::size_t strip = 32;  // So that each cache line of the rows is fetched once.
  const std::size_t end = std::min(sparse.rows(), rows.columns - first_column);
  algebra::Dense sums(strip, rows.count);
  for (std::size_t first = 0; first < end; first += strip) {
    const std::size_t count = std::min(strip, end - first);
    for (std::size_t i = 0; i < count; ++i) algebra::multiply_row(sparse.row(first + i), dense.values, sums.row(i));
    for (std::size_t own = 0; own < rows.count; ++own) {
      const std::span<double> row = rows.row(rows.first + own).subspan(first_column + first, count);
      for (std::size_t i = 0; i < count; ++i) row[i] += weight * sums(i, own);
    }
  }
}

void remove_column_means(algebra::Dense& matrix) {
  std::vector<double> sums(matrix.columns);
  for (std::size_t row = 0; row < matrix.rows; ++row) algebra::add_scaled(sums, matrix.row(row), 1);
  for (std::size_t row = 0; row < matrix.rows; ++row)
    algebra::add_scaled(matrix.row(row), sums, -1 / static_cast<double>(matrix.rows));
}

/// H in one science direction.
struct ScienceInfluences {
  ScienceInfluences(const Beam& beam, std::span<const Influence> actuators)
      : by_point(sparse_influences(beam, actuators)),
        by_actuator(by_point.transpose(0, by_point.rows(), actuators.size())),
        pistons(actuators.size()) {
    for (std::size_t point = 0; point < by_point.rows(); ++point) by_point.add_row(point, 1 / points(), pistons);
  }

  [[nodiscard]] double points() const { return static_cast<double>(by_point.rows()); }

  /// Adds weight·HᵀH, without piston.
  void add_overlaps(const SlopeRows& rows, double weight) const {
    std::vector<double> sums(pistons.size());
    for (std::size_t actuator = rows.first; actuator < rows.first + rows.count; ++actuator) {
      std::ranges::transform(pistons, sums.begin(),
                             [&](double piston) { return -points() * piston * pistons[actuator]; });
      for (const auto [point, path] : by_actuator.row(actuator)) by_point.add_row(point, path, sums);
      algebra::add_scaled(rows.row(actuator), sums, weight);
    }
  }

  algebra::Sparse by_point;
  algebra::Sparse by_actuator;
  std::vector<double> pistons;
};

/// It is a share of each mirror's largest overlap, and also settles how mirrors share what several can make.
std::vector<double> add_stroke_penalty(const TomographyProblem& problem, std::span<const SlopeRows> overlaps,
                                       const algebra::ProcessGrid& ranks) {
  std::vector<double> diagonal(problem.actuators.size());
  for (const SlopeRows& rows : overlaps) {
    for (std::size_t i = rows.first; i < rows.first + rows.count; ++i) diagonal[i] = rows.row(i)[i];
  }
  ranks.sum(diagonal);
  std::vector<double> largest(problem.actuators.back().mirror + 1);
  for (std::size_t i = 0; const auto& actuator : problem.actuators)
    largest[actuator.mirror] = std::max(largest[actuator.mirror], diagonal[i++]);
  std::vector<double> penalties = mapped(
      problem.actuators, [&](const auto& actuator) { return problem.stroke_penalty * largest[actuator.mirror]; });
  for (const SlopeRows& rows : overlaps) {
    for (std::size_t i = rows.first; i < rows.first + rows.count; ++i) rows.row(i)[i] += penalties[i];
  }
  return penalties;
}

/// `row` is a slope's covariance with its own sensor's slopes, up to itself.
void add_slope_noise(std::span<double> row, const TomographyProblem::Sensor& sensor) {
  const std::size_t own = row.size() - 1;
  const TomographyProblem::Slope& slope = sensor.slopes[own];
  row[own] += model_error * row[own] + slope.noise_px2;
  if (own > 0) row[own - 1] += slope.noise_with_previous_px2;
  for (std::size_t other = 0; other <= own; ++other)
    row[other] += sensor.unsensed_px2 * algebra::dot(slope.unsensed, sensor.slopes[other].unsensed);
}

}  // namespace

TomographyTerms::TomographyTerms(const TomographyProblem& problem) : problem_(&problem), turbulence_(problem.profile) {
  for (const auto& sensor : problem.sensors) first_slopes_.push_back(first_slopes_.back() + sensor.slopes.size());
}

std::vector<TomographyTerms::Run> TomographyTerms::runs_of(std::span<const RowBlock> blocks) const {
  std::vector<Run> runs;
  for (const RowBlock& block : blocks) {
    for (std::size_t sensor = 0; sensor < problem_->sensors.size(); ++sensor) {
      const std::size_t first = std::max(block.first, first_slopes_[sensor]);
      const std::size_t end = std::min(block.first + block.count, first_slopes_[sensor + 1]);
      if (first >= end) continue;
      runs.push_back(
          {sensor, first - first_slopes_[sensor], {first, end - first, block.columns, block.row(first).data()}});
    }
  }
  return runs;
}

algebra::Dense TomographyTerms::covariance_with(const Beam& beam, const Run& run) const {
  const TomographyProblem::Sensor& sensor = problem_->sensors[run.sensor];
  return turbulence_.covariance(beam, sensor.beam, sensor.taps, run.first, run.rows.count);
}

std::vector<double> TomographyTerms::fit_field(algebra::Cholesky& overlaps, algebra::DistributedMatrix& with_slopes,
                                               const algebra::Progress& progress) const {
  const std::vector<Influence> actuators = mapped(problem_->actuators, &TomographyProblem::Actuator::influence);
  const std::vector<RowBlock> overlap_rows = overlaps.own_blocks();
  const std::vector<Run> runs = runs_of(with_slopes.own_blocks());
  const auto directions = static_cast<double>(problem_->directions_arcsec.size());
  for (double done = 0; const Xy& direction : problem_->directions_arcsec) {
    const Beam beam{{direction}, problem_->points_m};
    const ScienceInfluences paths(beam, actuators);
    const double weight = 1 / (directions * paths.points());
    const auto add = [&](std::size_t task) {
      if (task >= runs.size()) return paths.add_overlaps(overlap_rows[task - runs.size()], weight);
      algebra::Dense covariance = covariance_with(beam, runs[task]);
      remove_column_means(covariance);
      add_transposed_product(runs[task].rows, 0, paths.by_actuator, covariance, weight);
    };
    algebra::for_each_in_parallel(runs.size() + overlap_rows.size(),
                                  work_per_entry * paths.points() * static_cast<double>(slope_count()), add,
                                  [&](double share) { progress((done + share) / directions); });
    ++done;
  }
  return add_stroke_penalty(*problem_, overlap_rows, with_slopes.grid());
}

void TomographyTerms::fill_run(std::size_t result, const Run& run) const {
  const TomographyProblem::Sensor& sensor = problem_->sensors[run.sensor];
  const bool is_used = sensor.is_used[result] != 0;
  for (std::size_t other = 0; is_used && other <= run.sensor; ++other) {
    const TomographyProblem::Sensor& second = problem_->sensors[other];
    if (second.is_used[result] == 0) continue;
    add_transposed_product(run.rows, first_slopes_[other], second.taps, covariance_with(second.beam, run), 1);
  }
  for (std::size_t own = run.first; own < run.first + run.rows.count; ++own) {
    const std::size_t first = first_slopes_[run.sensor];
    const std::span<double> row = run.rows.row(first + own).subspan(first, own + 1);
    if (is_used) {
      add_slope_noise(row, sensor);
    } else {
      row.back() = 1;
    }
  }
}

void TomographyTerms::fill_slopes(std::size_t result, algebra::Cholesky& covariance,
                                  algebra::DistributedMatrix& with_slopes, const algebra::Progress& progress) const {
  const std::vector<Run> runs = runs_of(covariance.own_blocks());
  algebra::for_each_in_parallel(
      runs.size(), work_per_entry * std::pow(slope_count(), 2), [&](std::size_t run) { fill_run(result, runs[run]); },
      [&](double share) { progress(share * share); });
  for (const Run& run : runs_of(with_slopes.own_blocks())) {
    if (problem_->sensors[run.sensor].is_used[result] == 0)
      std::fill_n(run.rows.values, run.rows.count * run.rows.columns, 0);
  }
}

}  // namespace tau0::reconstruction
