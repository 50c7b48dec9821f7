// Checks a machine's facts, against a configuration's requirements if there is one. Nothing here reads the system.
#pragma once

#include "rtc/tools/doctor/diagnosis.hpp"
#include "rtc/tools/doctor/facts.hpp"
#include "rtc/tools/doctor/requirements.hpp"

namespace tau0::doctor {

using Findings = std::vector<Finding>;

Findings check_cores(const Facts& facts, const std::optional<Requirements>& needs);
Findings check_memory(const Facts& facts, const std::optional<Requirements>& needs);
Findings check_devices(const Facts& facts, const std::optional<Requirements>& needs);
Findings check_bandwidth(const Facts& facts, const Requirements& needs);

inline Diagnosis diagnose(const Facts& facts, const std::optional<Requirements>& needs) {
  Diagnosis diagnosis{.engine = facts.gpu ? "cuda" : "cpu", .engine_cpus = facts.engine_cpus};
  for (const Findings& some : {check_cores(facts, needs), check_devices(facts, needs), check_memory(facts, needs),
                               needs ? check_bandwidth(facts, *needs) : Findings{}}) {
    diagnosis.findings.insert(diagnosis.findings.end(), some.begin(), some.end());
  }
  return diagnosis;
}

}  // namespace tau0::doctor
