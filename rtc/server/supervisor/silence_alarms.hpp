// Turns the cameras' silences into log events, without flooding the log if a camera stutters.
#pragma once

#include <string>
#include <vector>

#include "rtc/model/system.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/transport/silence_watch.hpp"

namespace tau0 {

class SilenceAlarms {
 public:
  /// The system must outlive this.
  explicit SilenceAlarms(const System& system) : system_(system), reported_(system.sensors.size()) {}

  /// The events that are due for this sensor. A return is told at once, and so is a silence, unless one was told within
  /// the last second.
  std::vector<Event> update(std::size_t sensor, const Silences& silences, std::int64_t now_ns);

 private:
  struct Reported {
    std::uint64_t count = 0;
    bool is_silent = false;
    std::int64_t quiet_until_ns = INT64_MIN;
  };

  const System& system_;
  std::vector<Reported> reported_;
};

}  // namespace tau0
