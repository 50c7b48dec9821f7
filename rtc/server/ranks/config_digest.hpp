// Makes sure that all ranks work from the same files. A stale copy of the matrix on one machine would go unnoticed
// otherwise, and spoil every command.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/server/ranks/ranks.hpp"

namespace tau0::cluster {

/// For all ranks together. Throws InputError, naming the rank and the file, unless each has the same bytes in its
/// configuration and in every file that this names.
void compare_config_digests(Ranks& ranks, const Config& config);

}  // namespace tau0::cluster
