// Measures in the basis of a modal loop, and inverts that. A zonal measurement comes first: it finds the dead
// actuators, which the basis leaves out, and each mode's response, which sets its amplitude.
#pragma once

#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::calibration {

/// `settings` has a `control_basis`. `zonal` takes on what was measured, so that it gives the controlled modes' slopes
/// exactly as the matrix inverts them.
reconstruction::Reconstructor measure_and_invert_modes(PokeSequencer& sequencer, std::span<const Delay> delays,
                                                       InteractionPlan plan, const reconstruction::Settings& settings,
                                                       MeasuredInteraction& zonal);

/// The basis that a modal loop has.
reconstruction::ControlBasis basis_in_force(const RemoteLoop& loop);

}  // namespace tau0::calibration
