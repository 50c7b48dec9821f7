// Reads /proc and /sys below a folder that stands for /. What is missing, unreadable or malformed gives nothing.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tau0 {

class SystemFiles {
 public:
  explicit SystemFiles(std::filesystem::path root = "/") : root_(std::move(root)) {}

  [[nodiscard]] std::filesystem::path at(const std::string& path) const;
  [[nodiscard]] bool has(const std::string& path) const;
  /// The sorted names in a folder.
  [[nodiscard]] std::vector<std::string> names(const std::string& path) const;
  [[nodiscard]] std::vector<std::string> lines(const std::string& path) const;

  // Each of these takes what follows `label` in the first line that starts with it.
  [[nodiscard]] std::optional<std::string> text(const std::string& path, const std::string& label = {}) const;
  /// Infinite for "max" and "unlimited".
  [[nodiscard]] std::optional<double> number(const std::string& path, const std::string& label = {}) const;

  /// The least of what `limit_in` finds in this process's control groups and their parents, of either version.
  /// Infinite if they have no limit, and nothing if they cannot be seen.
  using GroupLimit = std::function<std::optional<double>(const std::string& folder)>;
  [[nodiscard]] std::optional<double> group_limit(const std::string& controller, const GroupLimit& limit_in) const;
  /// That, for the bytes of memory.
  [[nodiscard]] std::optional<double> group_memory_limit() const;

 private:
  std::filesystem::path root_;
};

}  // namespace tau0
