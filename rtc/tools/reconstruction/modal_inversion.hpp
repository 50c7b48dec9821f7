// Computes the control matrix of a modal loop: the pseudo-inverse of its modes' interaction matrix, with no damping and
// no truncation, so that each mode comes back as itself. A mode that would spoil that is left out whole.
#pragma once

#include "rtc/tools/reconstruction/control_basis.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// Each has a row, or a value, for every mode.
struct ModalResponse {
  algebra::Dense modes;
  algebra::Dense slopes;
  std::vector<double> errors;  ///< The length of the error of its slopes; 0 if it is not known.
};

/// What each mode's slopes would measure in length, if the sensors saw it as well as the best of its mirror's modes so
/// far. Tip and tilt make small slopes for their stroke, so they are not held against the high orders.
std::vector<double> best_responses(const ControlBasis& basis, const algebra::Dense& modes,
                                   const algebra::Dense& slopes);

/// Fills in the result's matrix, basis, blocks and texts, and returns the modes that it controls. The others are
/// dropped from a basis that tau0 makes, and get rows of zeros if it was given. Throws InputError if too few are left.
std::vector<std::size_t> invert_modes(const ControlBasis& basis, const ModalResponse& response, double condition,
                                      Reconstructor& result);

/// B·R, actuators × slopes: what the loop does to the mirrors, as a zonal matrix. `modes` has a row for each.
std::vector<float> zonal_matrix(const algebra::Dense& modes, std::span<const float> modal_matrix);

std::vector<double> row_lengths(const algebra::Dense& rows);
algebra::Dense select_rows(const algebra::Dense& matrix, std::span<const std::size_t> rows);

}  // namespace tau0::reconstruction
