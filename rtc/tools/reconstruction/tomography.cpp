// With H the mirrors' influences and φ the turbulence's path in a science direction, both without piston, and s the
// slopes, R = (⟨HᵀH⟩ + penalty)⁻¹ · ⟨Hᵀ·cov(φ, s)⟩ · cov(s, s)⁻¹, where ⟨⟩ is the mean over the pupil and the
// directions.
#include "rtc/tools/reconstruction/tomography.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;
using algebra::dot;
using algebra::product;
using algebra::transposed;

/// A centroid is not quite the mean gradient, nor the profile quite right. This share of a slope's variance counts as
/// noise, however bright the star.
constexpr double model_error = 0.005;
constexpr double default_stroke_penalty = 1e-3;

/// The slopes of one sensor that are in use.
struct Selection {
  std::size_t first = 0;         ///< Its first index among all slopes in use.
  std::vector<std::size_t> own;  ///< Counted within the sensor.
};

struct TomographyProblem {
  const Optics& optics;
  const TomographySettings& settings;
  std::vector<SensorModel> sensors;
  InteractionStats stats;
  ModelFit model_fit;
  std::vector<Selection> selections;
  std::vector<std::size_t> driven;

  /// Adds a sensor's columns of `part`, in real pixels, to a row of a matrix over all the slopes in use.
  void scatter(std::size_t sensor, std::span<const double> part, double weight, std::span<double> row) const {
    const Selection& selection = selections[sensor];
    for (std::size_t i = 0; i < selection.own.size(); ++i)
      row[selection.first + i] += weight * model_fit.sensor_gains[sensor] * part[selection.own[i]];
  }
};

void check_system(const Interaction& interaction, const System& system) {
  for (const Sensor& sensor : system.sensors) {
    if (sensor.type == SensorType::shack_hartmann) continue;
    throw InputError(fmt::format("tomography has a model of Shack-Hartmann sensors only, but \"{}\" is of type {}",
                                 sensor.name, name_of(sensor.type)),
                     "make a least-squares reconstructor instead");
  }
  if (interaction.slopes != system.slope_count() || interaction.actuators != system.actuator_count()) {
    throw InputError(
        fmt::format("the interaction matrix is {} × {}, but tomography needs {} × {} (slopes × actuators)",
                    interaction.slopes, interaction.actuators, system.slope_count(), system.actuator_count()),
        "it needs a zonal matrix of all the mirrors");
  }
  const auto slopes = static_cast<double>(interaction.slopes);
  const auto actuators = static_cast<double>(interaction.actuators);
  require_memory(sizeof(double) * (slopes + 3 * actuators) * (slopes + 3 * actuators) * 2, "tomography of this system",
                 "use a machine with more");
}

void select(TomographyProblem& problem, const System& system) {
  const std::vector<std::size_t>& slopes = problem.stats.slopes;
  for (std::size_t sensor = 0, used = 0; sensor < system.sensors.size(); ++sensor) {
    Selection& selection = problem.selections.emplace_back(Selection{used});
    for (; used < slopes.size() && slopes[used] < system.first_slope(sensor + 1); ++used)
      selection.own.push_back(slopes[used] - system.first_slope(sensor));
  }
  std::vector<std::size_t> idle = problem.settings.metadata.unused_actuators;
  idle.insert(idle.end(), problem.model_fit.dead.begin(), problem.model_fit.dead.end());
  for (std::size_t mirror = 0; mirror < system.mirrors.size(); ++mirror) {
    if (problem.optics.mirrors[mirror].kind != MirrorKind::tip_tilt) continue;
    idle.insert(idle.end(), {system.first_actuator(mirror), system.first_actuator(mirror) + 1});
  }
  problem.driven = all_but(system.actuator_count(), idle, "actuator");
}

void add_noise(Dense& covariance, const TomographyProblem& problem, std::size_t sensor) {
  const auto& [first, own] = problem.selections[sensor];
  const SensorModel& model = problem.sensors[sensor];
  for (std::size_t i = 0; i < own.size(); ++i) {
    const auto given = problem.settings.slope_noise_px;
    double& variance = covariance(first + i, first + i);
    variance += model_error * variance + (given ? *given * *given : model.noise_variance(own[i]));
  }
  if (problem.optics.sensors[sensor].sees_tilt || own.empty()) return;
  // An LGS's mean slopes say nothing of the turbulence, which is modelled as an enormous tip-tilt jitter.
  const double jitter = 1e5 * covariance(first, first);
  const auto is_x = [&](std::size_t slope) { return slope < model.slope_count() / 2; };
  for (std::size_t i = 0; i < own.size(); ++i) {
    for (std::size_t j = 0; j <= i; ++j) {
      if (is_x(own[i]) == is_x(own[j])) covariance(first + i, first + j) += jitter;
    }
  }
}

/// On and below the diagonal.
Dense slope_covariance(const TomographyProblem& problem, const LayeredTurbulence& turbulence) {
  Dense covariance(problem.stats.slopes.size(), problem.stats.slopes.size());
  for (std::size_t a = 0; a < problem.sensors.size(); ++a) {
    const auto& [first, own] = problem.selections[a];
    for (std::size_t b = 0; b <= a; ++b) {
      const Dense block =
          problem.sensors[a].measure(turbulence.covariance(problem.sensors[a].beam(), problem.sensors[b]));
      for (std::size_t i = 0; i < own.size(); ++i)
        problem.scatter(b, block.row(own[i]), problem.model_fit.sensor_gains[a], covariance.row(first + i));
    }
    add_noise(covariance, problem, a);
  }
  return covariance;
}

/// Points × driven actuators, in real commands and without piston.
Dense science_influences(const TomographyProblem& problem, const Beam& beam) {
  const Dense all = influences(beam, problem.optics);
  const std::vector<ActuatorPosition> positions = actuator_positions(problem.optics);
  Dense paths(all.rows, problem.driven.size());
  for (std::size_t i = 0; i < paths.columns; ++i) {
    const std::size_t actuator = problem.driven[i];
    double piston = 0;
    for (std::size_t point = 0; point < all.rows; ++point)
      piston += all(point, actuator) / static_cast<double>(all.rows);
    for (std::size_t point = 0; point < all.rows; ++point)
      paths(point, i) = (all(point, actuator) - piston) * problem.model_fit.mirror_gains[positions[actuator].mirror];
  }
  return paths;
}

struct Fitting {
  Dense overlaps;     ///< ⟨HᵀH⟩.
  Dense with_slopes;  ///< ⟨Hᵀ·cov(φ, s)⟩.
};

Fitting fit_field(const TomographyProblem& problem, const LayeredTurbulence& turbulence,
                  const std::vector<Xy>& points_m) {
  const std::size_t count = problem.driven.size();
  Fitting fitting{Dense(count, count), Dense(count, problem.stats.slopes.size())};
  const std::vector<Xy>& directions = problem.optics.science.directions_arcsec;
  const double weight = 1 / static_cast<double>(directions.size() * points_m.size());
  for (const Xy& direction : directions) {
    const Beam beam{{direction}, points_m};
    const Dense paths = science_influences(problem, beam);
    algebra::add_gram(fitting.overlaps, paths, weight);
    for (std::size_t sensor = 0; sensor < problem.sensors.size(); ++sensor) {
      const Dense block = product(transposed(paths), turbulence.covariance(beam, problem.sensors[sensor]));
      for (std::size_t i = 0; i < count; ++i) problem.scatter(sensor, block.row(i), weight, fitting.with_slopes.row(i));
    }
  }
  algebra::mirror_lower(fitting.overlaps);
  return fitting;
}

void divide(Dense& rows, Dense symmetric) {
  if (algebra::divide_by_positive(rows, std::move(symmetric))) return;
  throw InputError("the tomography is ill-conditioned: a covariance is singular",
                   "raise --slope-noise or --stroke-penalty, and check that the mirrors are in the beam");
}

/// (⟨HᵀH⟩ + penalty)⁻¹. The penalty also settles how mirrors share what several can make, such as tilt.
Dense inverse_overlaps(const TomographyProblem& problem, Dense overlaps) {
  const std::vector<ActuatorPosition> positions = actuator_positions(problem.optics);
  std::vector<double> largest(problem.optics.mirrors.size());
  const auto of_mirror = [&](std::size_t i) -> double& { return largest[positions[problem.driven[i]].mirror]; };
  for (std::size_t i = 0; i < overlaps.rows; ++i) of_mirror(i) = std::max(of_mirror(i), overlaps(i, i));
  const double penalty = problem.settings.stroke_penalty.value_or(default_stroke_penalty);
  for (std::size_t i = 0; i < overlaps.rows; ++i) overlaps(i, i) += penalty * of_mirror(i);
  Dense inverse = algebra::identity(overlaps.rows);
  divide(inverse, std::move(overlaps));
  return inverse;
}

/// The spectral radius of R·D, by power iteration.
double spectral_radius(const Dense& matrix, const Interaction& interaction, const TomographyProblem& problem) {
  const InteractionStats used{.slopes = problem.stats.slopes, .live = problem.driven};
  const Dense loop = product(matrix, live_block(interaction, used, 0, used.slopes.size()));
  Dense command(loop.rows, 1);
  for (std::size_t i = 0; i < loop.rows; ++i) command(i, 0) = std::sin(static_cast<double>(1 + i * i));
  constexpr int rounds = 100;
  double growth = 0;
  for (int round = -rounds; round < rounds; ++round) {
    command = product(loop, command);
    const double length = std::sqrt(dot(command.values, command.values));
    for (double& value : command.values) value /= length;
    if (round >= 0) growth += std::log(length) / rounds;
  }
  return std::exp(growth);
}

/// In POLC only the error of D is fed back, through R. The filter never amplifies, so the loop is stable while the
/// eigenvalues of R·error are within 1. This bounds that for a common error of gain, and for D's noise.
std::string check_polc_robustness(const Dense& matrix, const Interaction& interaction,
                                  const TomographyProblem& problem) {
  const double tolerance = 1 / spectral_radius(matrix, interaction, problem);
  if (!(tolerance > 0.3)) {
    throw InputError(
        fmt::format("the tomography is ill-conditioned: an error of {:.0f}% in the sensors' gain could make "
                    "the loop unstable",
                    100 * tolerance),
        "raise --slope-noise or --stroke-penalty");
  }
  if (problem.stats.noise * std::sqrt(dot(matrix.values, matrix.values)) > 0.5) {
    throw InputError(fmt::format("the interaction matrix is too noisy for a stable pseudo open loop: {:.3g} an entry",
                                 problem.stats.noise),
                     "measure it again with a larger amplitude or more frames");
  }
  return fmt::format("the pseudo open loop stays stable with an error of {:.0f}% in the sensors' gain",
                     100 * tolerance);
}

}  // namespace

Reconstructor tomography(const Interaction& interaction, const System& system, const Optics& optics,
                         const TomographySettings& settings) {
  check_system(interaction, system);
  Reconstructor result{
      .actuators = interaction.actuators, .slopes = interaction.slopes, .method = "minimum-variance tomography"};
  TomographyProblem problem{optics, settings, {}, inspect(interaction, settings.metadata, true)};
  for (std::size_t sensor = 0; sensor < system.sensors.size(); ++sensor)
    problem.sensors.emplace_back(system.sensors[sensor], optics.sensors[sensor], optics);
  problem.model_fit = fit_model(interaction, problem.stats, problem.sensors, system, optics, result.warnings);
  select(problem, system);
  if (std::ranges::none_of(optics.sensors, &SensorOptics::sees_tilt))
    result.warnings.emplace_back("no sensor sees tilt, so most of it will stay uncorrected");

  const LayeredTurbulence turbulence(optics);
  const std::vector<Xy> points_m = pupil_points(optics);
  const Fitting fitting = fit_field(problem, turbulence, points_m);
  const Dense commands_with_slopes = product(inverse_overlaps(problem, fitting.overlaps), fitting.with_slopes);
  Dense matrix = commands_with_slopes;
  divide(matrix, slope_covariance(problem, turbulence));

  const double open_m2 = turbulence.variance_m2(points_m);
  const double left_m2 = open_m2 - 2 * dot(matrix.values, fitting.with_slopes.values) +
                         dot(product(fitting.overlaps, matrix).values, commands_with_slopes.values);
  result.notes = {fmt::format("measured ÷ model: sensors {:.3f}; mirrors {:.3f}; correlation at least {:.3f}",
                              fmt::join(problem.model_fit.sensor_gains, ", "),
                              fmt::join(problem.model_fit.mirror_gains, ", "), problem.model_fit.least_correlation),
                  fmt::format("expected over the science field, without the loop's lag: {:.0f} nm rms of {:.0f} nm",
                              1e9 * std::sqrt(std::max(left_m2, 0.0)), 1e9 * std::sqrt(open_m2)),
                  check_polc_robustness(matrix, interaction, problem)};
  result.noise = problem.stats.noise;
  result.dead = problem.model_fit.dead;
  result.matrix.resize(result.actuators * result.slopes);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    for (std::size_t i = 0; i < matrix.columns; ++i)
      result.matrix[problem.driven[row] * result.slopes + problem.stats.slopes[i]] = static_cast<float>(matrix(row, i));
  }
  return result;
}

}  // namespace tau0::reconstruction
