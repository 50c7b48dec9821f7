// Each mode is a polynomial on the lowest DM and another on the highest (Flicker, Rigaut and Ellerbroek 2003). The
// commands are its least-squares fit where the field's beams cross each DM.
#include "rtc/tools/reconstruction/low_order_modes.hpp"

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/gram_schmidt.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/weighted_fit.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;

constexpr std::size_t most_field_directions = 32;
constexpr double fit_penalty = 1e-4;    // Of the best-lit actuator's squared influence.
constexpr double least_novelty = 0.02;  // The share of a mode's rms that those before it must lack.
constexpr std::size_t polynomial_count = 5;

std::array<double, polynomial_count> polynomials(Xy at_m) {
  const auto [x, y] = at_m;
  return {x, y, x * x + y * y, x * x - y * y, 2 * x * y};
}

std::vector<std::size_t> dms_by_altitude(const Optics& optics) {
  std::vector<std::size_t> dms = indices_below(optics.mirrors.size());
  std::erase_if(dms, [&](std::size_t m) { return optics.mirrors[m].kind != MirrorKind::deformable; });
  std::ranges::stable_sort(dms, {}, [&](std::size_t m) { return optics.mirrors[m].altitude_m; });
  return dms;
}

/// The mean over the LGS of their beam's area at an altitude, over the pupil's.
double cone_area(const Optics& optics, double altitude_m) {
  double sum = 0;
  double lasers = 0;
  for (const SensorOptics& sensor : optics.sensors) {
    if (sensor.sees_tilt) continue;
    sum += std::pow(sensor.star.cone_at(altitude_m), 2);
    ++lasers;
  }
  return sum / lasers;
}

/// One DM's part in the modes, and the sums over the field's rays that give its commands.
class DmPart {
 public:
  DmPart(std::span<const Influence> actuators, std::size_t first_actuator, std::size_t modes)
      : shares(modes, polynomial_count),
        actuators_(actuators),
        first_(first_actuator),
        with_field_(actuators.size(), modes),
        with_own_(actuators.size(), modes),
        areas_(actuators.size()),
        pistons_(modes) {}

  /// Points × modes.
  [[nodiscard]] Dense paths(const Beam& beam) const {
    Dense values(beam.points_m.size(), polynomial_count);
    for (std::size_t point = 0; point < values.rows; ++point)
      std::ranges::copy(polynomials(beam.star.crossing(beam.points_m[point], actuators_[0].altitude_m)),
                        values.row(point).begin());
    return product(values, transposed(shares));
  }

  /// `field` has the paths of all DMs together, without piston.
  void add(const Beam& beam, const Dense& field) {
    const Dense own = paths(beam);
    const algebra::Sparse influences = sparse_influences(beam, actuators_);
    const bool has_part = algebra::dot(shares.values, shares.values) > 0;
    if (has_part && overlaps_.empty()) overlaps_ = Dense(actuators_.size(), actuators_.size());
    for (std::size_t point = 0; point < own.rows; ++point) {
      for (const auto& [a, path] : influences.row(point)) {
        algebra::add_scaled(with_field_.row(a), field.row(point), path);
        algebra::add_scaled(with_own_.row(a), own.row(point), path);
        areas_[a] += path;
        if (has_part) influences.add_row(point, path, overlaps_.row(a));
      }
      algebra::add_scaled(pistons_, own.row(point), 1);
    }
    rays_ += static_cast<double>(own.rows);
  }

  /// Fills this DM's columns of the commands, and of the influences' overlaps with the modes.
  void finish(Dense& commands, Dense& overlaps) {
    paste(transpose(with_field_), overlaps);
    if (overlaps_.empty()) return;
    double largest = 0;
    for (std::size_t a = 0; a < overlaps_.rows; ++a) largest = std::max(largest, overlaps_(a, a));
    for (std::size_t a = 0; a < overlaps_.rows; ++a) {
      overlaps_(a, a) += fit_penalty * largest;
      algebra::add_scaled(with_own_.row(a), pistons_, -areas_[a] / rays_);  // Piston would only cost stroke.
    }
    Dense own = transpose(with_own_);
    if (!divide_by_positive(own, std::move(overlaps_))) {
      throw InputError("the natural stars' modes need the lowest and the highest DM, but one of those is not in use",
                       "leave it out of the configuration, or plate-scale out of --low-orders");
    }
    paste(own, commands);
  }

  Dense shares;  ///< Modes × polynomials.

 private:
  void paste(const Dense& own, Dense& all) const {
    for (std::size_t mode = 0; mode < own.rows; ++mode) std::ranges::copy(own.row(mode), &all(mode, first_));
  }

  std::span<const Influence> actuators_;
  std::size_t first_;
  // Sums over the rays, with a row for each actuator.
  Dense with_field_;
  Dense with_own_;
  Dense overlaps_;  ///< Empty if the DM has no part.
  std::vector<double> areas_;
  std::vector<double> pistons_;
  double rays_ = 0;
};

std::vector<Xy> field_directions(const Optics& optics, std::span<const Xy> stars_arcsec) {
  const std::vector<Xy>& science = optics.science.directions_arcsec;
  std::vector<Xy> directions(stars_arcsec.begin(), stars_arcsec.end());
  const std::size_t count = std::min(science.size(), most_field_directions);
  for (std::size_t i = 0; i < count; ++i) directions.push_back(science[(2 * i + 1) * science.size() / (2 * count)]);
  return directions;
}

/// Points × modes, without piston.
Dense field_paths(std::span<const DmPart> parts, const Beam& beam) {
  Dense sum(beam.points_m.size(), parts[0].shares.rows);
  for (const DmPart& part : parts)
    std::ranges::transform(sum.values, part.paths(beam).values, sum.values.begin(), std::plus());
  std::vector<double> pistons(sum.columns);
  for (std::size_t at = 0; at < sum.values.size(); ++at)
    pistons[at % sum.columns] += sum.values[at] / static_cast<double>(sum.rows);
  for (std::size_t at = 0; at < sum.values.size(); ++at) sum.values[at] -= pistons[at % sum.columns];
  return sum;
}

/// The kind of each mode, and its polynomial.
std::vector<std::pair<LowOrder, std::size_t>> list_modes(std::span<const LowOrder> wanted) {
  std::vector<std::pair<LowOrder, std::size_t>> modes{{LowOrder::tilt, 0},        {LowOrder::tilt, 1},
                                                      {LowOrder::focus, 2},       {LowOrder::plate_scale, 2},
                                                      {LowOrder::plate_scale, 3}, {LowOrder::plate_scale, 4}};
  std::erase_if(modes, [&](const auto& mode) { return std::ranges::count(wanted, mode.first) == 0; });
  return modes;
}

}  // namespace

bool has_several_dm_altitudes(const Optics& optics) {
  const std::vector<std::size_t> dms = dms_by_altitude(optics);
  return !dms.empty() && optics.mirrors[dms.front()].altitude_m != optics.mirrors[dms.back()].altitude_m;
}

LowOrderModes low_order_modes(const Optics& optics, std::span<const LowOrder> wanted, std::span<const Xy> stars_arcsec,
                              std::span<const double> gains) {
  const auto modes = list_modes(wanted);
  const std::vector<std::size_t> dms = dms_by_altitude(optics);
  const std::vector<ActuatorPosition> positions = actuator_positions(optics);
  std::vector<Influence> actuators = actuator_influences(optics);
  for (std::size_t a = 0; a < actuators.size(); ++a) actuators[a].unit_m *= gains[a];
  std::vector<DmPart> parts;
  parts.reserve(dms.size());
  for (const std::size_t m : dms) {
    const auto first =
        static_cast<std::size_t>(std::ranges::find(positions, m, &ActuatorPosition::mirror) - positions.begin());
    parts.emplace_back(std::span(actuators).subspan(first, optics.mirrors[m].cells.size()), first, modes.size());
  }
  for (std::size_t k = 0; k < modes.size(); ++k) {
    const auto [kind, polynomial] = modes[k];
    parts.front().shares(k, polynomial) = 1 / cone_area(optics, optics.mirrors[dms.front()].altitude_m);
    if (kind == LowOrder::plate_scale)
      parts.back().shares(k, polynomial) = -1 / cone_area(optics, optics.mirrors[dms.back()].altitude_m);
  }

  const std::vector<Xy> directions = field_directions(optics, stars_arcsec);
  Beam beam{{}, pupil_points(optics)};
  Dense gram(modes.size(), modes.size());
  for (const Xy& direction : directions) {
    beam.star.direction_arcsec = direction;
    const Dense field = field_paths(parts, beam);
    add_product(gram, transposed(field), field, 1 / static_cast<double>(directions.size() * field.rows));
    for (DmPart& part : parts) part.add(beam, field);
  }
  Dense commands(modes.size(), gains.size());
  Dense overlaps = commands;
  for (DmPart& part : parts) part.finish(commands, overlaps);

  const Orthonormalised found = gram_schmidt(gram, [&](std::span<const double> weights) {
    return weights.back() * std::sqrt(gram(weights.size() - 1, weights.size() - 1)) * least_novelty < 1;
  });
  LowOrderModes result{mapped(found.kept, [&](std::size_t k) { return modes[k].first; }),
                       product(found.weights, commands)};
  // The fit's small errors are divided out, so that a mode's own command has a coefficient of exactly 1.
  overlaps = product(found.weights, overlaps);
  const Dense seen = product(result.commands, transposed(overlaps));
  const auto inverse = weighted_fit(seen, std::vector(seen.columns, 1.0));
  if (!inverse) throw InputError("the DMs cannot make the natural stars' modes", "check their grids and pitch_m");
  result.coefficients = product(*inverse, overlaps);
  return result;
}

}  // namespace tau0::reconstruction
