// The command line.
#pragma once

#include "rtc/cli/commands.hpp"

namespace tau0::cli {

/// Returns the exit status.
int run_cli(int argc, char** argv, GpuOpener open_gpu);

}  // namespace tau0::cli
