// A running loop, as the control interface sees it.
#pragma once

#include <atomic>
#include <functional>

#include "rtc/formats/control/batch.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0::control {

struct Service {
  const Config& config;
  EngineInfo engine;
  Supervisor& supervisor;
  Telemetry& telemetry;
  Journal& journal;
  std::string recording;  ///< The folder, or empty.
  std::function<std::uint64_t()> recorded_rows;

  /// Tells this run from another one at the same address.
  std::uint64_t run = static_cast<std::uint64_t>(utc_ns());
  std::atomic<std::int64_t> last_read_ns{INT64_MIN / 2};  ///< When a reader last got telemetry.
  std::atomic<bool> has_ended{false};                     ///< The mirrors are safe, and the recording is closed.
};

}  // namespace tau0::control
