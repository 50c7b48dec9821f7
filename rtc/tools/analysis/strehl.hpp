// Adds the long-exposure PSF and its Strehl ratio to an analysis.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::analysis {

/// It needs r0 among the results, and writes the PSF to `path`. Throws InputError if the telemetry cannot give one.
void report_strehl(const Loop& loop, const ModalAccumulator& accumulator, const ModalSpectra& spectra,
                   const std::filesystem::path& path, Results& results);

}  // namespace tau0::analysis
