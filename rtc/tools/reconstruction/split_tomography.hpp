// All that a tomographic loop needs, around the minimum-variance reconstructor: split tomography for laser guide stars
// with low-order natural ones (Gilles and Ellerbroek 2008), the lasers' jitter mirrors and focus stages, a matrix for
// the loss of each optional sensor, and the truth sensors' matrices. docs/split-tomography.md has the equations.
#pragma once

#include "rtc/tools/reconstruction/low_order_modes.hpp"
#include "rtc/tools/reconstruction/tomography.hpp"

namespace tau0::reconstruction {

/// The modes of the natural stars, if the user has chosen them. With none, all stars go into one tomography.
using LowOrderChoice = std::optional<std::vector<LowOrder>>;

/// Parses "tilt,focus" or "none". Throws InputError.
LowOrderChoice parse_low_orders(const std::optional<std::string>& text);

/// Whether some sensors do not see tilt, and all that do are of low order or slow.
bool calls_for_split(const System& system, const Optics& optics);

/// Throws InputError, as `split_tomography` would, if the model's stars cannot constrain the modes. It needs no
/// measurement.
void check_low_orders(const System& system, const Optics& optics, const LowOrderChoice& choice);

/// For least squares: they have no part in the control matrix.
void leave_out_truth_sensors(const System& system, InteractionMetadata& metadata);

/// Without a split, steering mirrors, or optional or truth sensors, this is `tomography`. Throws InputError.
Reconstructor split_tomography(const Interaction& interaction, const System& system, const Optics& optics,
                               const TomographySettings& settings, const LowOrderChoice& choice);

}  // namespace tau0::reconstruction
