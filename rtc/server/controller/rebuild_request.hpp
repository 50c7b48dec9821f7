// An operator's request that the controller end its run, and go on with a loop of another shape.
#pragma once

#include <mutex>

#include "rtc/server/http/service.hpp"

namespace tau0 {

struct Rebuild {
  Config config;  ///< With its matrix.
  std::promise<void> answer;
};

/// For one run.
class RebuildRequest {
 public:
  /// The obstacle, if there is one, says why this controller can never do that.
  explicit RebuildRequest(std::string obstacle) : obstacle_(std::move(obstacle)) {}

  /// As `Service::rebuild`.
  std::future<void> make(const control::Service& service, Config config);
  /// Once the loop has ended. Later requests are refused.
  std::optional<Rebuild> take();

 private:
  std::string obstacle_;
  std::mutex mutex_;
  std::optional<Rebuild> rebuild_;
  bool is_taken_ = false;
};

}  // namespace tau0
