// The loop that the control interface answers for. The interface outlasts it, if the controller rebuilds its loop.
#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>

#include "rtc/server/supervisor/recordings.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0::control {

/// A running loop, as the control interface sees it.
struct Service {
  const Config& config;
  EngineInfo engine;
  Supervisor& supervisor;
  Telemetry& telemetry;
  Journal& journal;
  Recordings& recordings;
  /// Ends this run, and starts one of this configuration, which has its matrix. The future is ready when that runs,
  /// and broken if the controller ends first. Either throws Conflict if the controller cannot.
  std::function<std::future<void>(Config)> rebuild;

  /// Tells this run from another one at the same address.
  std::uint64_t run = static_cast<std::uint64_t>(utc_ns());
  std::atomic<std::int64_t> last_read_ns{INT64_MIN / 2};  ///< When a reader last got telemetry.
  std::atomic<bool> has_ended{false};                     ///< The mirrors are safe, and the recording is closed.
  std::atomic<bool> is_stop_wanted{false};                ///< By an operator, so no rebuilt loop may follow.
};

class CurrentService {
 public:
  /// It must last until it is withdrawn.
  void offer(Service& service);
  /// Waits until no request holds the service any more. Others then wait for the next.
  void withdraw();
  /// There will be no next.
  void close();

  /// For a request. Throws Conflict if it is closed.
  [[nodiscard]] std::shared_ptr<Service> hold();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_in_use_ = false;
  bool is_closed_ = false;
  std::shared_ptr<Service> service_;  ///< Its deleter only tells that the last holder has gone.
};

}  // namespace tau0::control
