// Takes the air that an analysis has measured into an optics description, for a tomographic reconstructor.
#pragma once

#include "rtc/formats/config/optics.hpp"

namespace tau0::analysis {

/// The layers and r0 of an analysis.json replace those of the optics, and so does its outer scale if it has one. Throws
/// InputError if it has no profile or no r0.
void adopt_profile(const std::filesystem::path& path, Optics& optics);

}  // namespace tau0::analysis
