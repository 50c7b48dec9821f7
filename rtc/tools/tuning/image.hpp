// The long exposure and its Strehl ratio, as an analysis states and shows them.
#pragma once

#include <filesystem>

#include "rtc/tools/tuning/watch.hpp"

namespace tau0::tuning {

/// It needs the findings' r0, and writes the image to `path`. Throws InputError if the telemetry cannot tell.
void state_image(const analysis::Loop& loop, const Watch& watch, const ModalSpectra& spectra,
                 const std::filesystem::path& path, analysis::Findings& findings);

}  // namespace tau0::tuning
