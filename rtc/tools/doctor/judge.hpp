// Judges a machine from its facts alone, for a configuration's demand or for none. Nothing here reads the system.
#pragma once

#include "rtc/tools/doctor/demand.hpp"
#include "rtc/tools/doctor/facts.hpp"
#include "rtc/tools/doctor/verdict.hpp"

namespace tau0::doctor {

using Findings = std::vector<Finding>;

Findings judge_cores(const Facts& facts, const std::optional<Demand>& demand);
Findings judge_memory(const Facts& facts, const std::optional<Demand>& demand);
Findings judge_devices(const Facts& facts, const std::optional<Demand>& demand);
Findings judge_bandwidth(const Facts& facts, const Demand& demand);

inline Verdict judge(const Facts& facts, const std::optional<Demand>& demand) {
  Verdict verdict{.engine = facts.gpu ? "cuda" : "cpu", .engine_cpus = facts.engine_cpus};
  for (const Findings& some : {judge_cores(facts, demand), judge_devices(facts, demand), judge_memory(facts, demand),
                               demand ? judge_bandwidth(facts, *demand) : Findings{}}) {
    verdict.findings.insert(verdict.findings.end(), some.begin(), some.end());
  }
  return verdict;
}

}  // namespace tau0::doctor
