// The long exposure and its Strehl ratio, as an analysis states and shows them.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/watch.hpp"

namespace tau0::analysis {

/// It needs the findings' r0, and writes the image to `path`. Throws InputError if the telemetry cannot tell.
void state_image(const Loop& loop, const Watch& watch, const ModalSpectra& spectra, const std::filesystem::path& path,
                 Findings& findings);

}  // namespace tau0::analysis
