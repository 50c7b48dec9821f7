// The arguments that say which telemetry is analysed, and what is known of its loop.
#pragma once

#include "rtc/cli/arguments.hpp"
#include "rtc/tools/analysis/loop.hpp"

namespace tau0::cli {

/// The folder, --at, --token-file, --first-frame, --frames, --optics and its stand-ins, --interaction and --delay.
void add_telemetry_input(Arguments& command, analysis::TelemetryOptions& options, const std::string& frames_help);

}  // namespace tau0::cli
