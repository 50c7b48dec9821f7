// Makes a stored run's report page again, compares several runs on one, or exports each frame's timings.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tau0::offline {

struct ReportOptions {
  std::vector<std::string> folders;
  std::optional<std::string> out;
  std::optional<std::string> csv;
  bool check = false;
};

/// Returns the exit status.
int report_runs(const ReportOptions& options);

}  // namespace tau0::offline
