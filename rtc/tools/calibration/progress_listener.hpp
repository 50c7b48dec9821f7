// Receives a calibration's progress, warnings and results.
#pragma once

#include <cstddef>
#include <string>

namespace tau0::calibration {

class ProgressListener {
 public:
  virtual ~ProgressListener() = default;
  /// A `total` of 0 is work whose end cannot be foreseen.
  virtual void progress(const std::string& task, std::size_t done, std::size_t total) = 0;
  virtual void warn(const std::string& text) = 0;
  /// A line of the results, under the step's name. An empty name continues the step before.
  virtual void result(const std::string& step, const std::string& text) = 0;
};

}  // namespace tau0::calibration
