// The modes that a loop controls: their shapes, how slopes measure them, and the matrix that gives each its own gain.
//
// They depend on which commands the matrix can make, and not on its gains. So a matrix that was tuned has the same
// modes as before.
#pragma once

#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::analysis {

struct Modes {
  /// Modes × actuators, the smoothest first. With optics they are Karhunen-Loève modes, orthogonal over the pupil and
  /// of 1 nm rms. Without, they are the interaction matrix's singular modes, of an rms command of 1.
  algebra::Dense shapes;
  algebra::Dense duals;   ///< Likewise: how much of each a command has.
  algebra::Dense reader;  ///< Modes × slopes: how much of each the slopes show.
  /// A few rows × slopes that no mode shows in, and that so have only the sensor's own errors. Empty unless the modes
  /// are about all that a Shack-Hartmann sensor can see.
  algebra::Dense blind;
  std::vector<double> shares;  ///< How much of each the matrix corrects: its gain over the controller's.
  bool is_in_nm = false;

  [[nodiscard]] std::size_t count() const noexcept { return shapes.rows; }
};

/// The matrix is actuators × slopes, and the interaction slopes × actuators. Throws InputError unless the one undoes
/// the other. `optics` may be null.
Modes find_modes(const algebra::Dense& matrix, const algebra::Dense& interaction, const Optics* optics);

/// The matrix with other shares. What it does beside the modes stays as it is.
algebra::Dense with_shares(algebra::Dense matrix, const Modes& modes, std::span<const double> shares);

/// The optical path that a command of 1 makes on the axis.
struct Paths {
  std::vector<std::size_t> actuators;  ///< Those that reach the points.
  algebra::Dense nm;                   ///< Points × those.
};

Paths paths_at(std::span<const Xy> points_m, const Optics& optics);

}  // namespace tau0::analysis
