// Runs a controller's slow loops, on a thread of its own: it gives them the frames that count, and hands their updates
// to the parameter server. docs/slow-loops.md has the rules.
#pragma once

#include "rtc/realtime/monitoring/telemetry.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"
#include "rtc/server/supervisor/parameter_server.hpp"
#include "rtc/server/supervisor/slow_loop.hpp"

namespace tau0 {

/// Whether the configuration starts with any. They need the telemetry, and the matrix in memory.
bool has_slow_loops(const Config& config);

struct SlowLoopStatus {
  std::string_view kind;
  std::size_t sensor = 0;
  std::uint32_t frames = 0;    ///< That an update takes; 0 if it is off.
  std::uint64_t averaged = 0;  ///< So far, for the next.
  std::uint64_t updates = 0;
  // Of the last update.
  std::int64_t utc_ns = 0;
  std::uint64_t version = 0;
};

class SlowLoops {
 public:
  /// All of these must outlive it. Without telemetry, it does nothing. Throws InputError if it cannot have the pixels
  /// that the configuration needs.
  SlowLoops(const Config& config, const Wiring& wiring, const Telemetry* telemetry, ParameterServer& parameter_server,
            Journal& journal);

  /// Once the engine runs.
  void start();
  void stop() noexcept { thread_.stop(); }

  // For any thread but a real-time one.
  /// Takes the frames that have ended since the last call, and makes the change that is due.
  void step();
  /// While a lock-step simulator has it `step` after each frame, its own thread rests, so that a run can be repeated.
  void set_stepped(bool is_stepped) noexcept { is_stepped_ = is_stepped; }
  [[nodiscard]] std::vector<SlowLoopStatus> status() const;

 private:
  struct Track {
    std::unique_ptr<SlowLoop> loop;
    SlowLoopStatus status;
    std::uint64_t settled_frames = 0;

    void restart();
    [[nodiscard]] bool is_due() const noexcept { return status.frames > 0 && status.averaged >= status.frames; }
    [[nodiscard]] std::string alarm_name() const;
  };

  void follow(const std::shared_ptr<const Parameters>& set);
  void read_frames(std::uint64_t version);
  void offer(Track& track, bool is_newest);
  void update();

  const System& system_;
  const Telemetry* telemetry_;
  ParameterServer& parameter_server_;
  Journal& journal_;
  std::uint64_t least_interval_;  ///< Between two changes, in entries of the telemetry.

  std::mutex stepping_;  ///< For the group that follows.
  std::vector<Track> tracks_;
  std::shared_ptr<const Parameters> set_;  ///< That the means apply to.
  std::vector<std::byte> entry_;
  std::vector<float> slopes_;
  std::uint64_t next_serial_ = 0;
  std::uint64_t next_update_ = 0;  ///< No change comes before this entry.

  mutable std::mutex status_mutex_;
  std::vector<SlowLoopStatus> status_;
  std::atomic<bool> is_stepped_{false};
  PeriodicThread thread_;
};

}  // namespace tau0
