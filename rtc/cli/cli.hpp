// The command line.
#pragma once

#include "rtc/server/controller/engines.hpp"

namespace tau0::cli {

/// Returns the exit status.
int run_cli(int argc, char** argv, GpuOpener opener);

}  // namespace tau0::cli
