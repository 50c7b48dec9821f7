// The parameter sets that the frames in a loop's telemetry were made with, so that those can still be saved. For one
// thread at a time.
#pragma once

#include <deque>

#include "rtc/realtime/monitoring/history_sink.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0 {

class RecentSets {
 public:
  /// Both must outlive this.
  RecentSets(const System& system, const Telemetry& telemetry) : system_(system), telemetry_(telemetry) {}

  void add(const Change& change);
  /// Removes those that no frame needs any more, or that take too much memory. The caller frees them, which may take
  /// long. The newest always stays.
  [[nodiscard]] std::vector<Change> take_old();

  [[nodiscard]] const Change& newest() const { return sets_.back().change; }
  /// The oldest first.
  [[nodiscard]] std::vector<Change> all() const;

 private:
  struct Set {
    Change change;
    std::uint64_t end = UINT64_MAX;  ///< No entry from this one on has it.
    std::size_t bytes = 0;           ///< That the next one does not share.
  };

  const System& system_;
  const Telemetry& telemetry_;
  std::deque<Set> sets_;
  std::size_t bytes_ = 0;
};

}  // namespace tau0
