#include "rtc/base/memory_check.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <limits>

#include "rtc/base/system_files.hpp"

namespace tau0 {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

double machine_bytes() {
  const auto figure = [](const char* label) { return SystemFiles().number("/proc/meminfo", label); };
  return 1024 * (figure("MemAvailable:").value_or(unlimited) +
                 figure("HugePages_Free:").value_or(0) * figure("Hugepagesize:").value_or(0));
}

double address_space_bytes() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  return static_cast<double>(limit.rlim_cur) - 1024 * SystemFiles().number("/proc/self/status", "VmSize:").value_or(0);
}

std::string describe_bytes(double bytes) {
  return bytes < 1e9 ? fmt::format("{:.0f} MB", bytes / 1e6) : fmt::format("{:.1f} GB", bytes / 1e9);
}

}  // namespace

void require_memory(double bytes, const std::string& what, const std::string& hint) {
  const double available =
      std::min({machine_bytes(), SystemFiles().group_memory_limit().value_or(unlimited), address_space_bytes()});
  if (bytes <= available) return;
  throw MemoryShortage(
      fmt::format("{} needs {} of memory, but {} is available", what, describe_bytes(bytes), describe_bytes(available)),
      hint);
}

}  // namespace tau0
