// Names the cause of each worst frame. A cause is named only on evidence, which comes with it in words.
#pragma once

#include <array>
#include <string_view>

#include "rtc/formats/report/report.hpp"

namespace tau0 {

enum class Cause { late_camera, preemption, interrupts, page_faults, steal, throttling, parameter_swap, unknown };
constexpr std::array<std::string_view, 8> cause_names{"late_camera",    "preemption",       "interrupts",
                                                      "page_faults",    "hypervisor_steal", "real_time_throttling",
                                                      "parameter_swap", "unknown"};

struct Diagnosis {
  Incident incident;
  double stall_us = 0;  ///< Its latency beyond the median.
  Cause cause = Cause::unknown;
  std::string evidence;
};

/// The worst first.
std::vector<Diagnosis> diagnose(const Report& report);

/// "12 preemption, 8 unknown".
std::string count_causes(const std::vector<Diagnosis>& diagnoses);

/// A name in report.json, with spaces between its words.
std::string in_words(std::string_view name);

}  // namespace tau0
