// `tau0 analyze`: runs all estimators over a loop's telemetry, and writes their results.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/loop.hpp"

namespace tau0::analysis {

/// Writes analysis.json, analysis.html and the arrays into `out`, and returns a summary for the terminal. Throws
/// InputError if the options do not fit, or too few frames can be used.
std::string analyze(TelemetryOptions options, const std::filesystem::path& out);

}  // namespace tau0::analysis
