// Brings the DMs to their safe shapes without the engine: a command each period, within `limit` and `max_step`.
#pragma once

#include <vector>

#include "rtc/server/supervisor/parameter_server.hpp"

namespace tau0 {

class SafeWalk {
 public:
  /// Takes the sinks from the engine, which must be parked, stopped or given up. The history sink may be null.
  SafeWalk(const System& system, Wiring& wiring, Guard& guard, HistorySink* history_sink);

  /// Sends the next command, a period after the last. False if there is none to send. What a sink refuses is sent
  /// again.
  bool step(const Parameters& parameters);
  /// What the mirrors have. It is empty, and they are left alone, if they never got a command.
  [[nodiscard]] const std::vector<float>& command() const noexcept { return command_; }
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }
  /// For how long the sinks have refused all that was new.
  [[nodiscard]] std::int64_t refused_ns() const noexcept { return sent_ns_ - moved_ns_; }

 private:
  const System& system_;
  Wiring& wiring_;
  Guard& guard_;
  HistorySink* history_sink_;
  std::vector<float> command_;
  std::int64_t sent_ns_;
  std::int64_t moved_ns_ = sent_ns_;
  std::uint64_t steps_ = 0;
};

}  // namespace tau0
