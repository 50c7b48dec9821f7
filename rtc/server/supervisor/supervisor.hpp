// Runs one loop from start to end: places its threads, locks memory, watches it, leaves the mirrors safe, and gathers
// its report. The caller's thread does this, on a core that is not the engine's.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rtc/formats/config/config.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"
#include "rtc/server/supervisor/ack_server.hpp"
#include "rtc/server/supervisor/core_watch.hpp"
#include "rtc/server/supervisor/placement.hpp"
#include "rtc/server/supervisor/timing_log.hpp"

namespace tau0 {

struct Transports {
  std::vector<std::unique_ptr<Source>> sources;
  std::vector<std::unique_ptr<Sink>> sinks;
};

/// What records a loop's events and frames.
struct Observers {
  Journal& journal;
  Telemetry* telemetry = nullptr;
  HistorySink* history_sink = nullptr;
  TimingLog* timings = nullptr;
  Sink* mirror_copy = nullptr;  ///< Gets what all mirrors have, after each command that one of them took.
};

struct SupervisorHooks {
  std::function<void()> on_ready;                     ///< Called once frames are accepted.
  std::function<bool(const LiveStatus&)> on_tick;     ///< Called ten times a second or more; false ends the run.
  std::function<void(const std::string&)> on_notice;  ///< Gets the journal's alarms and notes: a line each.
  std::function<void()> on_end;                       ///< Called before the mirrors are brought to their safe shapes.
};

class Supervisor final : private FrameObserver {
 public:
  /// The engine has the configuration's parameters staged, and the placement has its cores reserved. If they have a
  /// resumption, its command is what the mirrors have. All of these must outlive the supervisor.
  Supervisor(const Config& config, Engine& engine, const Transports& transports, const Placement& placement,
             const Observers& observers, Clock& clock = Clock::system());
  ~Supervisor() override;

  /// Starts the loop, and then the transports.
  void start(std::uint64_t frame_limit = UINT64_MAX);
  /// Until the loop ends. If it fails, the report says so.
  Report watch(const SupervisorHooks& hooks);
  /// After that: whether the engine still hangs. The destructor would then wait for it.
  [[nodiscard]] bool is_engine_abandoned() const noexcept { return is_engine_abandoned_; }
  /// Passes on what the journal has that `watch` has not.
  void forward_notices(const std::function<void(const std::string&)>& forward);

  // For any thread, once it has started.
  [[nodiscard]] ParameterServer& parameter_server() noexcept { return parameter_server_; }
  [[nodiscard]] const std::vector<unsigned>& engine_cpus() const noexcept { return host_.engine_cpus; }
  [[nodiscard]] const LiveStatus& live() const noexcept { return tally_.live(); }
  [[nodiscard]] const Guard& guard() const noexcept { return guard_; }
  /// Also of a sensor that the loop cannot do without.
  [[nodiscard]] SensorState sensor_state(std::size_t sensor) const noexcept;
  [[nodiscard]] const SlowLoops& slow_loops() const noexcept { return slow_loops_; }
  /// Returns once the telemetry has every frame whose command has left, and the history sink every set in use.
  void settle();
  void request_stop() noexcept;

 private:
  void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
               std::span<const float> command) noexcept override;
  void observe_idle_gap(std::int64_t gap_ns) noexcept override;
  void for_each_transport(const std::function<void(Transport&, const Endpoint&)>& action) const;
  std::uint64_t ended_frames();
  void end_loop(const std::function<void()>& on_end) noexcept;
  Report report();

  const Config& config_;
  Engine& engine_;
  const Transports& transports_;
  const Placement& placement_;
  Observers observers_;
  Tally tally_{now_ns() - ns_per_s};  // A camera may have begun its first frame a little before.
  WorstFrames worst_;
  Wiring wiring_;
  Guard guard_;
  ParameterServer parameter_server_;
  Watchdog watchdog_;
  SlowLoops slow_loops_{config_, wiring_, observers_.telemetry, parameter_server_, observers_.journal};
  AckServer acks_{wiring_, watchdog_, slow_loops_};
  HostReport host_;
  std::vector<int> thread_ids_;  ///< Of the engine.
  CoreWatch core_watch_;
  std::string started_;
  std::uint64_t frame_limit_ = UINT64_MAX;
  std::uint64_t events_forwarded_ = 0;
  std::string_view scheduling_ = "normal: the engine shares its cores";
  std::atomic<std::int64_t> preemptions_{0};
  std::atomic<bool> is_stop_requested_{false};
  bool has_loop_ = false;
  bool is_engine_abandoned_ = false;
  std::string failure_;
};

}  // namespace tau0
