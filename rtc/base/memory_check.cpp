#include "rtc/base/memory_check.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// The number after `label` at the start of a line.
double figure_in(const std::filesystem::path& path, const std::string& label, double fallback) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    double value = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> value) return value;
  }
  return fallback;
}

double machine_bytes() {
  const auto figure = [](const char* label, double fallback) { return figure_in("/proc/meminfo", label, fallback); };
  return 1024 * (figure("MemAvailable:", unlimited) + figure("HugePages_Free:", 0) * figure("Hugepagesize:", 0));
}

/// The tightest limit from this process's group up to the root, under either version of control groups.
double control_group_bytes() {
  double limit = unlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (std::filesystem::path group = line.substr(line.find(":/") + 1);; group = group.parent_path()) {
      const auto file = root / group.relative_path() / (is_unified ? "memory.max" : "memory.limit_in_bytes");
      limit = std::min(limit, figure_in(file, "", unlimited));
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

double address_space_bytes() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  return static_cast<double>(limit.rlim_cur) - 1024 * figure_in("/proc/self/status", "VmSize:", 0);
}

std::string describe_bytes(double bytes) {
  return bytes < 1e9 ? fmt::format("{:.0f} MB", bytes / 1e6) : fmt::format("{:.1f} GB", bytes / 1e9);
}

}  // namespace

void require_memory(double bytes, const std::string& what, const std::string& hint) {
  const double available = std::min({machine_bytes(), control_group_bytes(), address_space_bytes()});
  if (bytes <= available) return;
  throw InputError(
      fmt::format("{} needs {} of memory, but {} is available", what, describe_bytes(bytes), describe_bytes(available)),
      hint);
}

}  // namespace tau0
