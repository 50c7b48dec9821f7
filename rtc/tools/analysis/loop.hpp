// Puts a loop's description together from its telemetry and the files and figures that the user adds.
#pragma once

#include "rtc/tools/analysis/input.hpp"

namespace tau0::analysis {

/// What a recording's folder may hold for an analysis.
constexpr const char* kept_optics_name = "optics.json";
constexpr const char* kept_interaction_name = "interaction.fits";

/// Throws InputError if they do not fit each other.
Loop describe_loop(const InputOptions& options, Stream& stream);

}  // namespace tau0::analysis
