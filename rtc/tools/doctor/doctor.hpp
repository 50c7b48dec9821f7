// Finds whether this machine is fit for a loop. It only reads, and opens no socket for any source or sink.
#pragma once

#include "rtc/server/controller/engines.hpp"
#include "rtc/tools/doctor/diagnosis.hpp"

namespace tau0::doctor {

/// With a configuration, it also checks the memory and the bandwidth that this needs.
Diagnosis examine_machine(const std::optional<std::string>& config_path, const EngineOptions& engine);

}  // namespace tau0::doctor
