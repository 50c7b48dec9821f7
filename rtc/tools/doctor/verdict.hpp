// The doctor's findings, and their two forms: for a person, and as JSON. docs/tuning.md describes both.
#pragma once

#include <string>
#include <vector>

namespace tau0::doctor {

enum class Status {
  ok,
  unknown,
  advice,  ///< It can add latency or jitter.
  problem  ///< The loop cannot start, cannot keep up, or cannot meet its budget.
};

enum class Basis {
  stated,  ///< By the system or the configuration.
  measured,
  modelled
};

struct Figure {
  Basis basis;
  std::string name;  ///< With its unit.
  double value;
};

struct Finding {
  std::string topic;
  Status status = Status::unknown;
  std::string found;
  std::vector<std::string> cures;
  std::vector<std::string> boot_parameters;
  std::vector<Figure> figures;

  /// Adds to what was found. The status only gets worse.
  void add(Status more, const std::string& text, const std::string& cure = {});
};

struct Verdict {
  std::string engine;
  std::vector<unsigned> engine_cpus;
  std::vector<Finding> findings;

  [[nodiscard]] std::size_t count(Status status) const;
};

std::string to_text(const Verdict& verdict);
std::string to_json(const Verdict& verdict);

/// In kB, MB or GB.
std::string bytes_text(double bytes);

}  // namespace tau0::doctor
