// Estimates r0 from the variances of a closed loop's modes, for a WFS whose slopes are not angles, such as a pyramid.
// The mirrors follow most of the turbulence, so it rests on their unit, and much less on the WFS's optical gain.
#pragma once

#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::analysis {

/// Adds r0 and the seeing. `unknown_gain_law` is the loop's law if the spectra are not corrected for the optical gain.
/// Throws InputError if the modes give no r0.
void report_modal_seeing(const Loop& loop, const ModalAccumulator& accumulator, const ModalSpectra& spectra,
                         const ModalLaw* unknown_gain_law, Results& results);

}  // namespace tau0::analysis
