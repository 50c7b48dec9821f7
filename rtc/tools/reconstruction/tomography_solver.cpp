#include "rtc/tools/reconstruction/tomography_solver.hpp"

#include <fmt/format.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/tools/reconstruction/tomography_terms.hpp"

namespace tau0::reconstruction {

// Outside the unnamed namespace, for ProcessGrid to find.
// NOLINTNEXTLINE(misc-use-internal-linkage)
void broadcast_members(const algebra::ProcessGrid& ranks, TomographyProblem::Sensor& sensor) {
  std::apply([&](auto&... member) { (ranks.broadcast(member), ...); },
             std::tie(sensor.beam.star, sensor.beam.points_m, sensor.beam.lattice_m, sensor.taps.entries,
                      sensor.taps.starts, sensor.slopes, sensor.unsensed_px2, sensor.is_used));
}

namespace {

void broadcast_problem(const algebra::ProcessGrid& ranks, TomographyProblem& problem) {
  TurbulenceProfile& profile = problem.profile;
  std::apply([&](auto&... member) { (ranks.broadcast(member), ...); },
             std::tie(problem.sizes, profile.layers, profile.outer_scale_m, profile.r0_m, profile.farthest_m,
                      profile.steps_per_m, problem.sensors, problem.actuators, problem.directions_arcsec,
                      problem.points_m, problem.stroke_penalty));
}

/// Over all ranks, with a weight for each column.
double weighted_squares(algebra::DistributedMatrix& matrix, std::span<const double> weights) {
  double sum = 0;
  for (std::size_t row = 0; row < matrix.own().rows; ++row) {
    for (std::size_t column = 0; const double value : matrix.own().row(row)) sum += weights[column++] * value * value;
  }
  matrix.grid().sum({&sum, 1});
  return sum;
}

/// One rank's part. A false or empty result means that a matrix is singular, which all ranks learn.
class TomographySolver {
 public:
  TomographySolver(const TomographyProblem& problem, const algebra::ProcessGrid& ranks, const TaskProgress& progress)
      : problem_(problem), ranks_(ranks), progress_(progress), terms_(problem) {}

  std::vector<TomographySolution> solve() {
    const std::size_t actuators = problem_.actuators.size();
    require_tomography_memory(ranks_, terms_.slope_count(), actuators, problem_.sizes);
    ranks_.barrier();  // Or a rank would find less, because another on its host has taken its share.
    algebra::Cholesky overlaps(ranks_, actuators);
    algebra::DistributedMatrix with_slopes(ranks_, terms_.slope_count(), actuators);
    penalties_ = terms_.fit_field(overlaps, with_slopes, step("fitting the science field"));
    if (!overlaps.factor(step("factoring the mirrors' overlaps"))) return {};

    std::vector<TomographySolution> solutions(problem_.sizes.results);
    for (std::size_t result = 0; result < solutions.size(); ++result) {
      if (solutions.size() > 1) suffix_ = fmt::format(", for matrix {} of {}", result + 1, solutions.size());
      std::optional<algebra::DistributedMatrix> copy;
      algebra::DistributedMatrix& matrix = result + 1 < solutions.size() ? copy.emplace(with_slopes) : with_slopes;
      if (!divide(result, overlaps, matrix, solutions[result].removed_m2)) return {};
      solutions[result].matrix = gather(matrix);
    }
    return solutions;
  }

 private:
  /// For the part of a task that lies between two shares of it.
  [[nodiscard]] algebra::Progress step(const std::string& task, double from = 0, double to = 1) const {
    return [this, name = task + suffix_, from, to](double share) {
      if (progress_) progress_(name, std::lerp(from, to, share));
    };
  }

  /// Turns ⟨cov(s, φ)·H⟩ into Rᵀ in place, by the four triangles. Their order gives the expected error on the way: the
  /// variance that R removes is that of the fit, and the penalty on the commands once more.
  bool divide(std::size_t result, algebra::Cholesky& overlaps, algebra::DistributedMatrix& matrix,
              double& removed_m2) const {
    algebra::Cholesky covariance(ranks_, matrix.rows());
    terms_.fill_slopes(result, covariance, matrix, step("the slopes' covariance"));
    if (!covariance.factor(step("factoring the covariance"))) return false;
    const double side =
        0.5 * static_cast<double>(matrix.rows()) / static_cast<double>(matrix.rows() + matrix.columns());
    covariance.solve_lower(matrix.whole(), step("solving", 0, side));
    overlaps.solve_lower(matrix.whole().transposed(), step("solving", side, 0.5));
    removed_m2 = weighted_squares(matrix, std::vector(matrix.columns(), 1.0));
    overlaps.solve_upper(matrix.whole().transposed(), step("solving", 0.5, 1 - side));
    removed_m2 += weighted_squares(matrix, penalties_);
    covariance.solve_upper(matrix.whole(), step("solving", 1 - side, 1));
    return true;
  }

  [[nodiscard]] std::vector<float> gather(algebra::DistributedMatrix& transposed) const {
    std::vector<std::size_t> columns;
    for (const auto& sensor : problem_.sensors) {
      for (const auto& slope : sensor.slopes) columns.push_back(slope.column);
    }
    std::vector<float> matrix(ranks_.rank() == 0 ? problem_.sizes.rows * problem_.sizes.columns : 0);
    transposed.gather([&](const algebra::DistributedMatrix::RowBlock& block) {
      for (std::size_t i = 0; i < block.columns; ++i) {
        float* const row = &matrix[problem_.actuators[i].row * problem_.sizes.columns];
        for (std::size_t slope = block.first; slope < block.first + block.count; ++slope)
          row[columns[slope]] = static_cast<float>(block.row(slope)[i]);
      }
    });
    return matrix;
  }

  const TomographyProblem& problem_;
  const algebra::ProcessGrid& ranks_;
  const TaskProgress& progress_;
  TomographyTerms terms_;
  std::vector<double> penalties_;
  std::string suffix_;
};

}  // namespace

void require_tomography_memory(const algebra::ProcessGrid& ranks, std::size_t slopes, std::size_t actuators,
                               const TomographyProblem::Sizes& sizes, double more_bytes) {
  const auto here = static_cast<double>(ranks.ranks_on_host());
  const double fit =
      here * sizeof(double) * static_cast<double>(slopes * actuators) / static_cast<double>(ranks.size());
  const double result = ranks.rank() == 0 ? sizeof(float) * static_cast<double>(sizes.rows * sizes.columns) : 0;
  // The slopes' covariance is freed before its result is gathered.
  const double bytes = here * algebra::Cholesky::bytes(ranks, actuators) + (sizes.results > 1 ? 2 : 1) * fit +
                       static_cast<double>(sizes.results - 1) * result +
                       std::max(here * algebra::Cholesky::bytes(ranks, slopes), result);
  require_memory(bytes + more_bytes, "tomography of this system",
                 "use a machine with more, or spread it over several with mpirun");
}

std::vector<TomographySolution> solve_tomography(TomographyProblem& problem, const algebra::ProcessGrid& ranks,
                                                 const TaskProgress& progress) {
  broadcast_problem(ranks, problem);
  std::vector<TomographySolution> solutions = TomographySolver(problem, ranks, progress).solve();
  if (!solutions.empty()) return solutions;
  throw InputError("the tomography is ill-conditioned: a covariance is singular",
                   "raise --slope-noise or --stroke-penalty, and check that the mirrors are in the beam");
}

void assist_tomography(const algebra::ProcessGrid& ranks) {
  const TaskProgress silent;
  TomographyProblem problem;
  for (broadcast_problem(ranks, problem); problem.sizes.results > 0; broadcast_problem(ranks, problem))
    TomographySolver(problem, ranks, silent).solve();
}

void dismiss_assistants(const algebra::ProcessGrid& ranks) {
  TomographyProblem none;
  broadcast_problem(ranks, none);
}

}  // namespace tau0::reconstruction
