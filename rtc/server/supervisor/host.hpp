// What the operating system says of this machine, and what it grants a real-time process. No system setting changes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "rtc/formats/report/report.hpp"
#include "rtc/server/supervisor/placement.hpp"

namespace tau0 {

/// The facts that do not change during a run.
HostReport describe_host(const std::vector<unsigned>& engine_cpus);

/// The time that a hypervisor has taken from these CPUs since boot.
double stolen_ms(const std::vector<unsigned>& cpus);

/// Keeps the process's present memory out of swap, if that is allowed.
bool lock_memory() noexcept;

/// Whether Linux stops a real-time thread that never sleeps, for some part of every second.
bool is_real_time_throttled();

/// Raises the calling thread's priority as far as is allowed and safe, and says how far. Only for a dedicated core.
std::string_view raise_priority(bool is_throttled) noexcept;

/// For how long in each period Linux stops a thread that has a real-time policy; 0 for a thread that has none.
double throttle_us(int thread);

/// Of the calling thread. It takes two system calls, which neither sleep nor allocate.
ThreadUsage thread_usage() noexcept;

/// The scheduling jitter that the machine alone gives a thread on the first engine thread's core and at its priority,
/// once the engine has left.
NoiseFloor measure_noise_floor(const Placement& placement, std::int64_t duration_ns);

}  // namespace tau0
