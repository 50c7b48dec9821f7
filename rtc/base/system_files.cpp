#include "rtc/base/system_files.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

namespace tau0 {

std::filesystem::path SystemFiles::at(const std::string& path) const {
  return root_ / std::filesystem::path(path).relative_path();
}

bool SystemFiles::has(const std::string& path) const {
  std::error_code failure;
  return exists(at(path), failure);
}

std::vector<std::string> SystemFiles::names(const std::string& path) const {
  std::vector<std::string> found;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(at(path), failure), end; !failure && entry != end;
       entry.increment(failure)) {
    found.push_back(entry->path().filename());
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::vector<std::string> SystemFiles::lines(const std::string& path) const {
  std::vector<std::string> found;
  std::ifstream file(at(path));
  for (std::string line; std::getline(file, line);) found.push_back(line);
  return found;
}

std::optional<std::string> SystemFiles::text(const std::string& path, const std::string& label) const {
  std::ifstream file(at(path));
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return line.substr(std::min(line.size(), line.find_first_not_of(" \t", label.size())));
  }
  return {};
}

std::optional<double> SystemFiles::number(const std::string& path, const std::string& label) const {
  const std::string found = text(path, label).value_or("");
  if (found.starts_with("max") || found.starts_with("unlimited")) return HUGE_VAL;
  double value = 0;
  if (std::istringstream(found) >> value) return value;
  return {};
}

std::optional<double> SystemFiles::group_limit(const std::string& controller, const GroupLimit& limit_in) const {
  std::optional<double> least;
  for (const std::string& line : lines("/proc/self/cgroup")) {
    const std::size_t end = line.find(":/");
    if (end == std::string::npos) continue;
    const bool is_unified = line.starts_with("0::");
    std::string controllers = line.substr(0, end + 1);
    std::replace(controllers.begin(), controllers.end(), ',', ':');
    if (!is_unified && controllers.find(":" + controller + ":") == std::string::npos) continue;
    const std::string top = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    // A group of version 2 has no file for a controller that is not turned on for it.
    if (is_unified && !least && has(top + "/cgroup.controllers")) least = HUGE_VAL;
    for (std::filesystem::path group = line.substr(end + 1);; group = group.parent_path()) {
      if (const auto limit = limit_in(top + group.string())) least = std::min(*limit, least.value_or(HUGE_VAL));
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

std::optional<double> SystemFiles::group_memory_limit() const {
  return group_limit("memory", [&](const std::string& folder) {
    const auto unified = number(folder + "/memory.max");
    return unified ? unified : number(folder + "/memory.limit_in_bytes");
  });
}

}  // namespace tau0
