// The doctor's findings, and their two forms: for a person, and as JSON. docs/tuning.md describes both.
#pragma once

#include <string>
#include <vector>

namespace tau0::doctor {

enum class Status {
  ok,
  unknown,
  advice,  ///< It can add latency or jitter, or interrupt the loop later.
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
  Finding(std::string about, Status first, const std::string& text = {}, const std::string& cure = {})
      : topic(std::move(about)) {
    add(first, text, cure);
  }

  std::string topic;
  Status status = Status::ok;
  std::string found;
  std::vector<std::string> cures;
  std::vector<std::string> boot_parameters;
  std::vector<Figure> figures;

  /// Adds to what was found. The status only gets worse.
  Finding& add(Status more, const std::string& text, const std::string& cure = {});
};

struct Diagnosis {
  std::string engine;
  std::vector<unsigned> engine_cpus;
  std::vector<Finding> findings;

  [[nodiscard]] std::size_t count(Status status) const;
};

std::string to_text(const Diagnosis& diagnosis);
std::string to_json(const Diagnosis& diagnosis);

/// In kB, MB or GB.
std::string bytes_text(double bytes);

}  // namespace tau0::doctor
