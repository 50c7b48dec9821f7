#include "rtc/tools/analysis/modes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "rtc/base/error.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::analysis {
namespace {

using algebra::Dense;
using algebra::product;
using algebra::transposed;

constexpr double least_share = 0.008;  // Of the largest gain. It is below any that tuning gives.
constexpr double x_stretch = 1.001;    // See `kolmogorov_covariance`.
constexpr const char* interaction_hint = "give the interaction matrix that this matrix was made from, with its sign";

/// Twice as fast as in f64, and as precise as the controller's matrices are.
Dense product_f32(algebra::View<double> left, algebra::View<double> right) {
  const std::vector<float> lefts(left.values.begin(), left.values.end());
  const std::vector<float> rights(right.values.begin(), right.values.end());
  std::vector<float> sum(left.rows() * right.columns());
  algebra::add_product(sum, algebra::View<float>(lefts, left.width).transposed(left.is_transposed),
                       algebra::View<float>(rights, right.width).transposed(right.is_transposed));
  Dense result(left.rows(), right.columns());
  std::ranges::copy(sum, result.values.begin());
  return result;
}

/// Orthonormal rows that span the commands which the loop can make.
Dense controlled_space(const Dense& round_trip) {
  auto [values, vectors] = algebra::eigensystem(gram(transpose(round_trip)));
  if (!(values[0] > 0)) throw InputError("the matrix corrects nothing: it is zero", "calibrate the loop first");
  const auto is_controlled = [least = least_share * least_share * values[0]](double value) { return value > least; };
  vectors.resize_rows(static_cast<std::size_t>(std::ranges::count_if(values, is_controlled)));
  return std::move(vectors);
}

/// The geometric covariance: with it, a command's square is the variance of its wavefront, in nm².
Dense pupil_metric(const Optics& optics) {
  constexpr std::size_t points_at_once = 512;
  const std::vector<Xy> points_m = reconstruction::pupil_points(optics);
  const double weight = 1 / static_cast<double>(points_m.size());
  const std::size_t actuators = reconstruction::actuator_positions(optics).size();
  Dense metric(actuators, actuators);
  Dense piston(1, actuators);
  for (std::size_t first = 0; first < points_m.size(); first += points_at_once) {
    const auto [near, paths] = influence_functions(
        std::span(points_m).subspan(first, std::min(points_at_once, points_m.size() - first)), optics);
    const Dense part = gram(paths);
    for (std::size_t i = 0; i < near.size(); ++i) {
      for (std::size_t j = 0; j < near.size(); ++j) metric(near[i], near[j]) += weight * part(i, j);
      for (std::size_t point = 0; point < paths.rows; ++point) piston(0, near[i]) += weight * paths(point, i);
    }
  }
  algebra::add_gram(metric, piston, -1);
  algebra::mirror_lower(metric);
  // Regularised: actuators outside the beam, and mirrors that cancel each other, would make it singular.
  for (std::size_t a = 0; a < actuators; ++a) metric(a, a) = 1.00001 * metric(a, a) + 1e-9;
  return metric;
}

/// The covariance of commands that follow the turbulence, in any unit. It serves to put the modes in order.
Dense command_covariance(const Optics& optics) {
  const std::size_t actuators = reconstruction::actuator_positions(optics).size();
  Dense covariance(actuators, actuators);
  for (std::size_t first = 0; const MirrorOptics& mirror : optics.mirrors) {
    const bool is_tilt = mirror.kind == MirrorKind::tip_tilt;
    const double unit_nm = 1e9 * (is_tilt ? mirror.unit_arcsec * radians_per_arcsec : mirror.unit_m);
    Dense own(2, 2);
    own.values = {x_stretch, 0, 0, 1};
    std::vector<Xy> points_m(mirror.cells.size());
    for (std::size_t a = 0; a < points_m.size(); ++a) points_m[a] = mirror.position_m(a);
    if (mirror.kind == MirrorKind::deformable) own = reconstruction::kolmogorov_covariance(points_m, x_stretch);
    for (std::size_t i = 0; mirror.is_common() && i < own.rows; ++i) {
      for (std::size_t j = 0; j < own.rows; ++j) covariance(first + i, first + j) = own(i, j) / (unit_nm * unit_nm);
    }
    first += mirror.actuator_count();
  }
  return covariance;
}

Modes karhunen_loeve_in(const Dense& space, const Optics& optics) {
  const Dense metric = pupil_metric(optics);
  auto [sizes, rotation] = algebra::eigensystem(product(product(space, metric), transposed(space)));
  for (std::size_t row = 0; row < rotation.rows; ++row)
    algebra::scale(rotation.row(row), 1 / std::sqrt(std::max(sizes[row], 1e-12 * sizes[0])));
  const Dense orthonormal = product(rotation, space);
  const Dense duals = product(orthonormal, metric);
  const Dense order =
      algebra::eigensystem(product_f32(product_f32(duals, command_covariance(optics)), transposed(duals))).vectors;
  return {.shapes = product_f32(order, orthonormal), .duals = product_f32(order, duals), .is_in_nm = true};
}

Modes singular_in(const Dense& space, const Dense& interaction) {
  Dense response = gram(product_f32(interaction, transposed(space)));
  algebra::scale(response.values, -1);
  Modes modes{.shapes = product_f32(algebra::eigensystem(std::move(response)).vectors, space)};
  modes.duals = modes.shapes;
  const double length = std::sqrt(static_cast<double>(space.columns));
  algebra::scale(modes.shapes.values, length);
  for (double& value : modes.duals.values) value /= length;
  return modes;
}

Dense inverse_of(const Dense& square) {
  Dense inverse = transpose(square);
  if (!algebra::divide_by_positive(inverse, gram(inverse)))
    throw InputError("the matrix does not undo the interaction matrix: some modes cannot be told apart",
                     interaction_hint);
  return inverse;
}

/// Random slope patterns, with the modes' responses projected out.
Dense null_space_rows(const Modes& modes, const Dense& interaction) {
  constexpr std::size_t count = 48;
  // Gradients span half of all patterns. With fewer modes, the uncontrolled turbulence would count as an error.
  if (2 * modes.count() < interaction.rows || 10 * modes.count() > 8 * interaction.rows) return {};
  std::minstd_rand random(1);  // Seeded, so that the same telemetry gives the same gains.
  Dense rows(count, interaction.rows);
  for (double& value : rows.values) value = random() > std::minstd_rand::max() / 2 ? 1 : -1;
  algebra::add_product(rows, product(product(rows, interaction), transposed(modes.shapes)), modes.reconstructor, -1);
  return rows;
}

/// A reconstructor for another interaction matrix couples each mode to others.
void check_agreement(const Dense& coupling) {
  double own = 0;
  double all = 0;
  std::size_t reversed = 0;
  for (std::size_t mode = 0; mode < coupling.rows; ++mode) {
    if (coupling(mode, mode) < -least_share * least_share) ++reversed;
    own += coupling(mode, mode) * coupling(mode, mode);
    for (std::size_t other = 0; other < coupling.rows; ++other) all += coupling(mode, other) * coupling(other, mode);
  }
  if (20 * reversed > coupling.rows || !(own > 0.25 * std::abs(all))) {
    throw InputError(fmt::format("the matrix does not undo the interaction matrix: it would push {} of {} modes the "
                                 "wrong way, and mix the others",
                                 reversed, coupling.rows),
                     interaction_hint);
  }
}

/// An interaction matrix's noise couples the modes too, but leaves their gains alike.
std::optional<double> mixed_gain_of(const Dense& coupling, std::span<const double> gains) {
  constexpr double uneven_share = 0.6;
  constexpr double least_mixing = 0.02;
  const auto [lowest, highest] = std::ranges::minmax(gains);
  double mixing = 0;
  for (std::size_t mode = 0; mode < coupling.rows; ++mode) {
    for (std::size_t other = 0; other < mode; ++other)
      mixing += 2 * std::abs(coupling(mode, other) * coupling(other, mode));
  }
  if (lowest > uneven_share * highest || mixing < least_mixing * highest * highest) return std::nullopt;
  // The power method. It is slow only among gains that are nearly the highest.
  Dense shape(1, coupling.rows);
  std::ranges::fill(shape.values, 1);
  for (int step = 0; step < 200; ++step) {
    algebra::scale(shape.values, 1 / std::sqrt(algebra::dot(shape.values, shape.values)));
    shape = product(shape, coupling);
  }
  return std::sqrt(algebra::dot(shape.values, shape.values));
}

}  // namespace

InfluenceFunctions influence_functions(std::span<const Xy> points_m, const Optics& optics) {
  Dense paths = reconstruction::influences({Star{}, {points_m.begin(), points_m.end()}}, optics);
  for (std::size_t first = 0; const MirrorOptics& mirror : optics.mirrors) {
    for (std::size_t point = 0; mirror.kind == MirrorKind::tip_tilt && point < paths.rows; ++point) {
      paths(point, first) = points_m[point].x * mirror.unit_arcsec * radians_per_arcsec;
      paths(point, first + 1) = points_m[point].y * mirror.unit_arcsec * radians_per_arcsec;
    }
    first += mirror.actuator_count();
  }
  InfluenceFunctions near;
  std::vector<double> largest(paths.columns);
  for (std::size_t point = 0; point < paths.rows; ++point) {
    for (std::size_t a = 0; a < paths.columns; ++a) largest[a] = std::max(largest[a], std::abs(paths(point, a)));
  }
  for (std::size_t a = 0; const MirrorOptics& mirror : optics.mirrors) {
    for (const std::size_t end = a + mirror.actuator_count(); a < end; ++a) {
      if (mirror.kind == MirrorKind::tip_tilt || largest[a] > 1e-7 * mirror.unit_m) near.actuators.push_back(a);
    }
  }
  near.nm = select_columns(paths, near.actuators);
  algebra::scale(near.nm.values, 1e9);
  return near;
}

Modes find_modes(const Dense& matrix, const Dense& interaction, const Optics* optics) {
  const Dense round_trip = product_f32(matrix, interaction);
  const Dense space = controlled_space(round_trip);
  Modes modes = optics != nullptr ? karhunen_loeve_in(space, *optics) : singular_in(space, interaction);
  const Dense coupling = product_f32(product_f32(modes.duals, round_trip), transposed(modes.shapes));
  check_agreement(coupling);
  modes.reconstructor = product_f32(product_f32(inverse_of(coupling), modes.duals), matrix);
  modes.null_space = null_space_rows(modes, interaction);
  for (std::size_t mode = 0; mode < modes.count(); ++mode)
    modes.relative_gains.push_back(std::max(coupling(mode, mode), 0.0));
  modes.mixed_gain = mixed_gain_of(coupling, modes.relative_gains);
  return modes;
}

Modes modes_of_basis(Dense basis, Dense matrix, const Dense& interaction, const Optics* optics) {
  Dense products =
      product_f32(optics != nullptr ? product_f32(basis, pupil_metric(*optics)) : basis, transposed(basis));
  if (optics == nullptr) algebra::scale(products.values, 1 / static_cast<double>(basis.columns));
  Modes modes{.shapes = std::move(basis), .is_in_nm = optics != nullptr};
  const auto count = static_cast<double>(modes.count());
  for (std::size_t mode = 0; mode < modes.count(); ++mode) {
    const double size = products(mode, mode) > 0 ? std::sqrt(products(mode, mode)) : 1;
    modes.per_coefficient.push_back(size);
    algebra::scale(modes.shapes.row(mode), 1 / size);
    algebra::scale(matrix.row(mode), size);
    for (std::size_t other = 0; other < mode; ++other)
      modes.overlap += 2 * std::pow(products(mode, other) / (size * modes.per_coefficient[other]), 2) / count;
  }
  const Dense coupling = product_f32(product_f32(matrix, interaction), transposed(modes.shapes));
  check_agreement(coupling);
  // The matrix may leave some of the modes out, so the inverse is regularised.
  Dense squares = gram(coupling);
  for (std::size_t mode = 0; mode < modes.count(); ++mode) {
    squares(mode, mode) += least_share * least_share;
    modes.relative_gains.push_back(coupling(mode, mode) > least_share ? coupling(mode, mode) : 0);
  }
  Dense solved = coupling;
  if (!algebra::divide_by_positive(solved, std::move(squares)))
    throw InputError("the matrix does not undo the interaction matrix", interaction_hint);
  modes.reconstructor = product_f32(transposed(solved), matrix);
  modes.null_space = null_space_rows(modes, interaction);
  modes.products = optics != nullptr ? std::move(products) : gram(product_f32(interaction, transposed(modes.shapes)));
  return modes;
}

void orthogonalise(Modes& modes, std::span<const std::size_t> chosen) {
  Dense correlations = algebra::identity(chosen.size());
  Dense rows(chosen.size(), modes.reconstructor.columns);
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    std::ranges::copy(modes.reconstructor.row(chosen[i]), rows.row(i).begin());
    for (std::size_t j = 0; j < i; ++j) {
      const double squares = modes.products(chosen[i], chosen[i]) * modes.products(chosen[j], chosen[j]);
      if (squares > 0) correlations(i, j) = modes.products(chosen[i], chosen[j]) / std::sqrt(squares);
    }
  }
  auto [values, vectors] = algebra::eigensystem(std::move(correlations));
  for (std::size_t i = 0; i < chosen.size(); ++i)
    algebra::scale(vectors.row(i), std::pow(std::max(values[i], 0.0), 0.25));
  rows = product_f32(gram(vectors), rows);
  for (std::size_t i = 0; i < chosen.size(); ++i)
    std::ranges::copy(rows.row(i), modes.reconstructor.row(chosen[i]).begin());
}

Dense with_relative_gains(Dense matrix, const Modes& modes, std::span<const double> relative_gains) {
  Dense change = modes.reconstructor;
  for (std::size_t mode = 0; mode < modes.count(); ++mode) algebra::scale(change.row(mode), relative_gains[mode]);
  algebra::add_product(change, modes.duals, matrix, -1);
  algebra::add_product(matrix, transposed(modes.shapes), change);
  return matrix;
}

}  // namespace tau0::analysis
