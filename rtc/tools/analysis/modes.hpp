// Finds the modes that a loop controls: their shapes, their modal reconstructor, and the matrix for given modal gains.
//
// A modal loop has its own. A zonal loop's depend on the range of the control matrix, and not on its gains. So a tuned
// matrix has the same modes as before.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::analysis {

struct Modes {
  /// Modes × actuators, of 1 nm rms with optics, and else of an rms command of 1. A zonal loop's come smoothest first:
  /// Karhunen-Loève modes, orthogonal over the pupil, or without optics the interaction matrix's singular modes.
  algebra::Dense shapes;
  algebra::Dense duals;          ///< Likewise, in a zonal loop: takes a command to modal coefficients.
  algebra::Dense reconstructor;  ///< Modes × slopes: takes slopes to modal coefficients.
  /// A few rows × slopes that no mode shows in, so that they have only the WFS's own errors. Empty unless the modes are
  /// about all that a Shack-Hartmann WFS can see.
  algebra::Dense null_space;
  std::vector<double> relative_gains;  ///< Each mode's gain in the matrix, over the controller's gain.
  /// Only for a zonal matrix whose gains belong to other shapes than these modes, as a regularised one's may: the
  /// highest of those gains.
  std::optional<double> mixed_gain;
  /// Of a modal loop: what a coefficient of 1 in its basis is in these modes.
  std::vector<double> per_coefficient;
  double overlap = 0;  ///< The mean over the modes of their squared correlations with all others.
  /// Of a modal loop, modes × modes: their scalar products over the pupil, or without optics those of their slopes.
  algebra::Dense products;
  bool is_in_nm = false;

  [[nodiscard]] std::size_t count() const noexcept { return shapes.rows; }
};

/// The matrix is actuators × slopes, and the interaction slopes × actuators. Throws InputError unless the one undoes
/// the other. `optics` may be null.
Modes find_modes(const algebra::Dense& matrix, const algebra::Dense& interaction, const Optics* optics);

/// Those of a modal loop: its basis is modes × actuators, and its matrix modes × slopes. It throws likewise.
Modes modes_of_basis(algebra::Dense basis, algebra::Dense matrix, const algebra::Dense& interaction,
                     const Optics* optics);

/// Makes the reconstructor give, for the chosen modes of a modal loop, the coefficients of the nearest orthogonal modes
/// (Löwdin's). Their squares add up to the wavefront's variance. Those of modes that overlap do not: their errors
/// cancel.
void orthogonalise(Modes& modes, std::span<const std::size_t> chosen);

/// The matrix with other modal gains. Its action outside the modes stays as it is.
algebra::Dense with_relative_gains(algebra::Dense matrix, const Modes& modes, std::span<const double> relative_gains);

/// The optical path that a command of 1 makes, on axis.
struct InfluenceFunctions {
  std::vector<std::size_t> actuators;  ///< Those that reach the points.
  algebra::Dense nm;                   ///< Points × those.
};

InfluenceFunctions influence_functions(std::span<const Xy> points_m, const Optics& optics);

}  // namespace tau0::analysis
