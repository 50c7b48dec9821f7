// States the problem for a system and its interaction matrix, and checks that the result suits a pseudo open loop.
#include "rtc/tools/reconstruction/tomography.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/algebra/distributed.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/gram_schmidt.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;

constexpr double default_stroke_penalty = 1e-3;

void check_shape(const Interaction& interaction, const System& system) {
  if (interaction.slopes == system.slope_count() && interaction.actuators == system.actuator_count()) return;
  throw InputError(
      fmt::format("the interaction matrix is {} × {}, but tomography needs {} × {} (slopes × actuators)",
                  interaction.slopes, interaction.actuators, system.slope_count(), system.actuator_count()),
      "it needs a zonal matrix of all the mirrors");
}

/// A sensor's slopes in use, counted within it. Each x is followed by its y, and they run along strips of rows, so that
/// any few dozen share most of their points.
std::vector<std::size_t> slopes_in_strips(const SensorModel& model, std::size_t first, const InteractionStats& stats) {
  constexpr int strip_rows = 6;
  std::vector<std::size_t> own;
  for (const std::size_t slope : stats.slopes) {
    if (slope >= first && slope < first + model.slope_count()) own.push_back(slope - first);
  }
  std::ranges::sort(own, {}, [&](std::size_t slope) {
    const std::size_t subaperture = slope % (model.slope_count() / 2);
    const Point place = model.place(subaperture);
    return std::tuple(place.y / strip_rows, place.x, subaperture, slope);
  });
  return own;
}

/// Orthonormal rows over these slopes, for the low orders that the sensor does not see of the turbulence.
Dense unsensed_patterns(const SensorModel& model, const SensorOptics& optics, std::span<const std::size_t> own) {
  Dense orders = algebra::select_columns(model.low_orders(), own);
  const double tilt_length =
      std::sqrt(algebra::dot(orders.row(0), orders.row(0)) + algebra::dot(orders.row(1), orders.row(1)));
  for (std::size_t order = 0; order < orders.rows; ++order) {
    if (order < 2 ? optics.sees_tilt : optics.sees_focus) algebra::scale(orders.row(order), 0);
  }
  // A single subaperture has no focus but rounding error.
  const auto is_real = [&](std::span<const double> weights) { return weights.back() * tilt_length < 1e6; };
  const Dense weights = gram_schmidt(algebra::product(orders, algebra::transposed(orders)), is_real).weights;
  return algebra::product(weights, orders);
}

TomographyProblem::Sensor describe_sensor(const SensorModel& model, std::span<const std::size_t> own, double gain,
                                          std::size_t first_column, std::optional<double> noise_px) {
  TomographyProblem::Sensor sensor{model.beam()};
  const std::size_t subapertures = model.slope_count() / 2;
  for (std::size_t i = 0; i < own.size(); ++i) {
    for (const auto [point, weight] : model.taps().row(own[i])) sensor.taps.entries.push_back({point, gain * weight});
    sensor.taps.end_row();
    const SlopeCovariance noise = model.noise(own[i] % subapertures, noise_px);
    sensor.slopes.push_back({first_column + own[i], own[i] < subapertures ? noise.xx : noise.yy,
                             i > 0 && own[i - 1] + subapertures == own[i] ? noise.xy : 0});
  }
  return sensor;
}

/// Such patterns say nothing of the turbulence, which is modelled as an enormous jitter in them.
void leave_out(const Dense& patterns, const LayeredTurbulence& turbulence, TomographyProblem::Sensor& sensor) {
  for (std::size_t pattern = 0; pattern < patterns.rows; ++pattern) {
    for (std::size_t i = 0; i < patterns.columns; ++i) sensor.slopes[i].unsensed.at(pattern) = patterns(pattern, i);
  }
  const Dense with_points = turbulence.covariance(sensor.beam, sensor.beam, sensor.taps, 0, 1);
  double variance_px2 = std::ranges::min(sensor.slopes, {}, &TomographyProblem::Slope::noise_px2).noise_px2;
  for (const auto [point, weight] : sensor.taps.row(0)) variance_px2 += weight * with_points(point, 0);
  sensor.unsensed_px2 = 1e5 * static_cast<double>(sensor.slopes.size()) * variance_px2;
}

/// Takes out the little that the jitter has left of those patterns.
void project_unsensed(const TomographyProblem& problem, std::span<float> row) {
  for (const auto& sensor : problem.sensors) {
    std::array<double, 3> sums{};
    for (const auto& slope : sensor.slopes) {
      for (std::size_t i = 0; i < sums.size(); ++i) sums.at(i) += slope.unsensed.at(i) * row[slope.column];
    }
    for (const auto& slope : sensor.slopes)
      row[slope.column] = static_cast<float>(row[slope.column] - algebra::dot(sums, slope.unsensed));
  }
}

std::vector<TomographyProblem::Actuator> driven_actuators(const Optics& optics, const ModelFit& fit,
                                                          std::vector<std::size_t> idle) {
  const std::vector<ActuatorPosition> positions = actuator_positions(optics);
  const std::vector<Influence> all = actuator_influences(optics);
  idle.insert(idle.end(), fit.dead.begin(), fit.dead.end());
  std::vector<TomographyProblem::Actuator> driven;
  for (const std::size_t row : all_but(all.size(), idle, "actuator")) {
    const std::size_t mirror = positions[row].mirror;
    if (optics.mirrors[mirror].kind != MirrorKind::deformable) continue;
    driven.push_back({all[row], mirror, row});
    driven.back().influence.unit_m *= fit.mirror_gains[mirror];
  }
  return driven;
}

/// The spectral radius of R·D, by power iteration. What is not in use of D may be NaN.
double spectral_radius(std::span<const float> matrix, const Interaction& interaction, const InteractionStats& stats,
                       std::span<const std::size_t> driven, const algebra::Progress& progress) {
  std::vector<double> command = mapped(driven, [](std::size_t i) { return std::sin(static_cast<double>(1 + i * i)); });
  std::vector<double> slopes(interaction.slopes);
  constexpr int rounds = 20;
  double growth = 0;
  for (int round = -rounds; round < rounds; ++round) {
    progress(0.5 * (round + rounds) / rounds);
    for (const std::size_t slope : stats.slopes) {
      const auto term = [&](std::size_t actuator, double value) { return interaction.at(slope, actuator) * value; };
      slopes[slope] = std::transform_reduce(driven.begin(), driven.end(), command.begin(), 0.0, std::plus(), term);
    }
    for (std::size_t i = 0; i < driven.size(); ++i)
      command[i] = std::transform_reduce(slopes.begin(), slopes.end(), &matrix[driven[i] * slopes.size()], 0.0);
    const double length = std::sqrt(algebra::dot(command, command));
    if (length == 0) return 0;
    algebra::scale(command, 1 / length);
    if (round >= 0) growth += std::log(length) / rounds;
  }
  return std::exp(growth);
}

/// In POLC only the error of D is fed back, through R. The filter never amplifies, so the loop is stable while the
/// eigenvalues of R·error are within 1. This bounds that for a common error of gain, and for D's noise.
std::string check_polc_robustness(std::span<const float> matrix, double radius, double noise) {
  const double tolerance = 1 / radius;
  if (!(tolerance > 0.3)) {
    throw InputError(
        fmt::format("the tomography is ill-conditioned: an error of {:.0f}% in the sensors' gain could make "
                    "the loop unstable",
                    100 * tolerance),
        "raise --slope-noise or --stroke-penalty");
  }
  const auto square = [](double value) { return value * value; };
  if (noise * std::sqrt(std::transform_reduce(matrix.begin(), matrix.end(), 0.0, std::plus(), square)) > 0.5) {
    throw InputError(
        fmt::format("the interaction matrix is too noisy for a stable pseudo open loop: {:.3g} an entry", noise),
        "measure it again with a larger amplitude or more frames");
  }
  return fmt::format("the pseudo open loop stays stable with an error of {:.0f}% in the sensors' gain",
                     100 * tolerance);
}

/// A problem, and what stating it has found.
struct StatedProblem {
  TomographyProblem problem;
  InteractionStats stats;
  ModelFit fit;
  std::vector<std::string> warnings;
};

/// `used` has each result's sensors.
StatedProblem state_problem(const Interaction& interaction, const System& system, const Optics& optics,
                            const TomographySettings& settings, std::span<const std::vector<std::size_t>> used) {
  const auto uses_of = [&](std::size_t sensor) {
    return mapped(used, [&](const auto& list) { return static_cast<std::uint8_t>(std::ranges::count(list, sensor)); });
  };
  InteractionMetadata metadata = settings.metadata;
  std::vector<SensorModel> models;
  std::vector<std::size_t> modelled;
  for (std::size_t sensor = 0; sensor < system.sensors.size(); ++sensor) {
    models.emplace_back(system.sensors[sensor], optics.sensors[sensor], optics);
    if (std::ranges::max(uses_of(sensor)) > 0) {
      require_model(system.sensors[modelled.emplace_back(sensor)]);
      continue;
    }
    for (std::size_t slope = system.first_slope(sensor); slope < system.first_slope(sensor + 1); ++slope)
      metadata.unused_slopes.push_back(slope);
  }
  StatedProblem stated{.stats = inspect(interaction, metadata, true)};
  stated.fit = fit_model(interaction, stated.stats, models, system, optics, stated.warnings);
  stated.problem = {.sizes = {used.size(), interaction.actuators, interaction.slopes},
                    .profile = TurbulenceProfile(optics),
                    .actuators = driven_actuators(optics, stated.fit, metadata.unused_actuators),
                    .directions_arcsec = optics.science.directions_arcsec,
                    .points_m = pupil_points(optics),
                    .stroke_penalty = settings.stroke_penalty.value_or(default_stroke_penalty)};
  const LayeredTurbulence turbulence(optics);
  for (const std::size_t index : modelled) {
    const std::vector<std::size_t> own = slopes_in_strips(models[index], system.first_slope(index), stated.stats);
    if (own.empty()) {
      stated.warnings.push_back(fmt::format("sensor \"{}\" has no slope in use", system.sensors[index].name));
      continue;
    }
    auto& sensor = stated.problem.sensors.emplace_back(describe_sensor(
        models[index], own, stated.fit.sensor_gains[index], system.first_slope(index), settings.slope_noise_px));
    sensor.is_used = uses_of(index);
    leave_out(unsensed_patterns(models[index], optics.sensors[index], own), turbulence, sensor);
  }
  return stated;
}

}  // namespace

std::vector<Reconstructor> tomography_without(const Interaction& interaction, const System& system,
                                              const Optics& optics, const TomographySettings& settings,
                                              std::span<const std::vector<std::size_t>> left_out) {
  if (left_out.empty()) return {};
  check_shape(interaction, system);
  const auto report = [&](const char* task, double share) {
    if (settings.progress) settings.progress(task, share);
  };
  report("checking the model", 0);
  const auto used = mapped(left_out, [&](const auto& list) { return all_but(system.sensors.size(), list, "sensor"); });
  StatedProblem stated = state_problem(interaction, system, optics, settings, used);
  const auto gives_tilt = [&](std::size_t s) { return optics.sensors[s].sees_tilt && !system.sensors[s].is_truth; };
  if (std::ranges::none_of(indices_below(system.sensors.size()), gives_tilt))
    stated.warnings.emplace_back("no sensor sees tilt, so most of it will stay uncorrected");
  const double open_m2 = LayeredTurbulence(optics).variance_m2(stated.problem.points_m);
  const std::vector<std::size_t> driven = mapped(stated.problem.actuators, &TomographyProblem::Actuator::row);
  const ModelFit& fit = stated.fit;

  return mapped(
      solve_tomography(stated.problem, *settings.ranks, settings.progress), [&](TomographySolution& solution) {
        const std::span matrix(solution.matrix);
        for (const std::size_t row : driven)
          project_unsensed(stated.problem, matrix.subspan(row * interaction.slopes, interaction.slopes));
        const double radius = spectral_radius(matrix, interaction, stated.stats, driven,
                                              [&](double share) { report("checking the loop's stability", share); });
        Reconstructor result{
            .actuators = interaction.actuators, .slopes = interaction.slopes, .method = "minimum-variance tomography"};
        result.notes = {
            fmt::format("measured ÷ model: sensors {:.3f}; mirrors {:.3f}; correlation at least {:.3f}",
                        fmt::join(fit.sensor_gains, ", "), fmt::join(fit.mirror_gains, ", "), fit.least_correlation),
            fmt::format("expected over the science field, without the loop's lag: {:.0f} nm rms of {:.0f} nm",
                        1e9 * std::sqrt(std::max(open_m2 - solution.removed_m2, 0.0)), 1e9 * std::sqrt(open_m2)),
            check_polc_robustness(matrix, radius, stated.stats.noise)};
        result.noise = stated.stats.noise;
        result.dead = fit.dead;
        result.sensor_gains = fit.sensor_gains;
        result.mirror_gains = fit.mirror_gains;
        result.warnings = stated.warnings;
        result.matrix = std::move(solution.matrix);
        return result;
      });
}

Reconstructor tomography(const Interaction& interaction, const System& system, const Optics& optics,
                         const TomographySettings& settings) {
  return std::move(
      tomography_without(interaction, system, optics, settings, std::array{std::vector<std::size_t>()})[0]);
}

}  // namespace tau0::reconstruction
