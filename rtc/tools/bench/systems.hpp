// The systems that a benchmark can time, each named by a preset or a configuration file, and their matrices.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/tools/bench/workload.hpp"

namespace tau0::bench {

/// Whether it is a path, and not a preset's name.
bool names_config(const std::string& name);
Config config_of(const std::string& name);

// `matrix` is a file, "random", or empty for the system's own.

/// The names, or for none all presets that have a matrix. Throws InputError for a bad one, before anything is timed.
std::vector<std::string> checked_names(const std::vector<std::string>& names, const std::string& matrix);
Workload make_workload(const std::string& name, const std::string& matrix);

}  // namespace tau0::bench
