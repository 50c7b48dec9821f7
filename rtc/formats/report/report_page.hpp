// report.html. It is made from report.json alone, so that it can be made again, and for several runs at once.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/config/json_node.hpp"

namespace tau0 {

constexpr const char* report_name = "report.json";
constexpr const char* report_page_name = "report.html";
constexpr std::size_t most_compared_runs = 8;

struct StoredRun {
  std::string name;
  JsonNode report;

  /// Throws InputError unless the file is a report of a format that we know.
  static StoredRun open(const std::filesystem::path& file, std::string name);
  [[nodiscard]] bool is_met() const { return report.at("budget").at("met").flag(); }
  [[nodiscard]] bool is_lock_step() const { return report.at("lock_step").flag(); }
};

/// The names of the images that belong to a report.json. None if that is missing or damaged.
std::vector<std::string> images_beside(const std::filesystem::path& report);

/// Throws InputError, with the file and the key, for a report that is damaged.
std::string to_page(std::span<const StoredRun> runs);

}  // namespace tau0
