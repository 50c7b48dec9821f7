#include "rtc/server/supervisor/host.hpp"

#include <hwloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <sstream>

#include "rtc/base/system_files.hpp"

namespace tau0 {
namespace {

/// The rest of the first line that starts with `label`.
std::string line_after(const char* path, const std::string& label) {
  return SystemFiles().text(path, label).value_or("");
}

bool are_isolated(const std::vector<unsigned>& cpus) {
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> isolated(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_bitmap_list_sscanf(isolated.get(), line_after("/sys/devices/system/cpu/isolated", "").c_str());
  return std::all_of(cpus.begin(), cpus.end(),
                     [&](unsigned cpu) { return hwloc_bitmap_isset(isolated.get(), cpu) != 0; });
}

}  // namespace

HostReport describe_host(const std::vector<unsigned>& engine_cpus) {
  utsname system{};
  uname(&system);
  return {.processor = line_after("/proc/cpuinfo", "model name\t: "),
          .kernel = static_cast<const char*>(system.release),
          .engine_cpus = engine_cpus,
          .is_virtual = line_after("/proc/cpuinfo", "flags").find(" hypervisor") != std::string::npos,
          .is_isolated = are_isolated(engine_cpus),
          .name = static_cast<const char*>(system.nodename),
          .build = TAU0_BUILD};
}

double stolen_ms(const std::vector<unsigned>& cpus) {
  constexpr int steal_column = 8;
  double total = 0;
  for (const unsigned cpu : cpus) {
    std::istringstream columns(line_after("/proc/stat", "cpu" + std::to_string(cpu) + " "));
    double ticks = 0;
    for (int column = 0; column < steal_column; ++column) columns >> ticks;
    total += columns ? ticks : 0;
  }
  return total * 1000 / static_cast<double>(sysconf(_SC_CLK_TCK));
}

// The loop's own memory is resident already. ON_FAULT spares the unused parts of libraries and stacks.
bool lock_memory() noexcept {
  return mlockall(MCL_CURRENT | MCL_ONFAULT) == 0;
}

bool is_real_time_throttled() {
  return line_after("/proc/sys/kernel/sched_rt_runtime_us", "") != "-1";
}

std::string_view raise_priority(bool is_throttled) noexcept {
  // Below the kernel's interrupt threads, which deliver our packets.
  const sched_param real_time{.sched_priority = 40};
  if (!is_throttled && sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &real_time) == 0) return "SCHED_FIFO";
  const bool is_raised = setpriority(PRIO_PROCESS, 0, -10) == 0;  // Linux takes 0 for the calling thread.
  if (!is_raised) return "normal: a higher priority is not permitted";
  return is_throttled ? "nice -10: sched_rt_runtime_us would stall a SCHED_FIFO thread every second"
                      : "nice -10: SCHED_FIFO is not permitted";
}

double throttle_us(int thread) {
  const int policy = sched_getscheduler(thread) & ~SCHED_RESET_ON_FORK;
  if ((policy != SCHED_FIFO && policy != SCHED_RR) || !is_real_time_throttled()) return 0;
  const auto setting = [](const char* path) { return std::strtod(line_after(path, "").c_str(), nullptr); };
  return setting("/proc/sys/kernel/sched_rt_period_us") - setting("/proc/sys/kernel/sched_rt_runtime_us");
}

// Reading the thread's clock is what may cost it its core, so that comes last, when all three still agree.
ThreadUsage thread_usage() noexcept {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return {now_ns(), read_clock_ns(CLOCK_THREAD_CPUTIME_ID), usage.ru_nivcsw, usage.ru_nvcsw,
          usage.ru_minflt + usage.ru_majflt};
}

NoiseFloor measure_noise_floor(const Placement& placement, std::int64_t duration_ns) {
  constexpr std::int64_t step_ns = 9'973;  // A prime, so that it drifts through all that is periodic.
  NoiseFloor floor{.cpu = placement.engine_cpus().at(0), .seconds = static_cast<double>(duration_ns) / ns_per_s};
  const auto enter = [&, is_throttled = is_real_time_throttled()](unsigned thread) {
    placement.bind_to_engine(thread);
    if (placement.is_dedicated()) raise_priority(is_throttled);
  };
  // A stall delays every moment that falls within it, as it would a frame that came then.
  RealTimeThread({enter}, 0, [&] {
    std::int64_t due_ns = now_ns();
    for (const std::int64_t end_ns = due_ns + duration_ns; due_ns < end_ns;) {
      for (const std::int64_t now = now_ns(); due_ns <= std::min(now, end_ns); due_ns += step_ns)
        floor.delay.add(now - due_ns);
    }
  }).join();
  return floor;
}

}  // namespace tau0
