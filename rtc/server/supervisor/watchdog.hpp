// The thread that acts on a loop's faults: it opens the loop when the guard trips, and takes the DMs to their safe
// shapes when frames stop. It writes to no terminal and no disk, so that nothing outside can hold it up.
#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "rtc/base/clock.hpp"
#include "rtc/server/supervisor/lost_sensors.hpp"
#include "rtc/server/supervisor/silence_alarms.hpp"

namespace tau0 {

/// 0 if silence is never acted on.
std::int64_t silence_limit_ns(const Config& config) noexcept;

class Watchdog {
 public:
  /// All of these must outlive it; the history sink may be null.
  Watchdog(const Config& config, Wiring& wiring, Guard& guard, ParameterServer& parameter_server, Journal& journal,
           HistorySink* history_sink);
  ~Watchdog() { stop(); }

  /// Once the engine runs.
  void start();
  /// For any thread but a real-time one: acts on all that has happened so far, as its own thread does again and again.
  /// True if there is more to do at once.
  bool check();
  /// Ends the thread. What follows is for after that.
  void stop() noexcept;
  /// Once the engine has ended or is given up: brings the mirrors to their safe shapes.
  void leave_safe();
  /// Raises the alarm of this name, has the last seconds dumped, and notes it for the report.
  void intervene(const std::string& alarm, const std::string& text);
  /// Each time that it stepped in, and why; the first hundred.
  [[nodiscard]] const std::vector<std::string>& interventions() const noexcept { return interventions_; }

 private:
  void log_silences();
  /// Which silence has lasted too long, if any has.
  std::optional<std::string> lasting_silence();
  void update_silence_alarm(std::size_t sensor, const Silences& silences, std::int64_t lasted_ns);
  /// Whether the loop was opened, but no commands leave that would take the mirrors to their base.
  bool is_opening_stalled();
  /// False if the engine has ended or is stuck, and so the run ends.
  bool park(const std::string& reason);
  void park_for_silence(const std::string& reason);
  void hand_back(const std::string& reason);
  /// Whether it has sent a command.
  bool step_while_parked();
  /// Takes the sinks from the engine, which must be parked, stopped or given up.
  void begin_walk();
  /// Sends the next command, a period after the last. False if there is none to send. What a sink refuses is sent
  /// again.
  bool step_walk(const Parameters& parameters);

  const Config& config_;
  Wiring& wiring_;
  Guard& guard_;
  ParameterServer& parameter_server_;
  Journal& journal_;
  HistorySink* history_sink_;
  SilenceAlarms alarms_;
  LostSensors lost_sensors_;

  /// How long something has stayed as it is.
  struct Unchanged {
    std::uint64_t value = 0;
    std::int64_t since_ns = 0;

    std::int64_t lasted_ns(std::uint64_t now_value, std::int64_t time_ns) noexcept {
      if (std::exchange(value, now_value) != now_value || now_value == 0) since_ns = time_ns;
      return time_ns - since_ns;
    }
  };
  WakingTime time_;
  std::vector<Unchanged> sensors_;
  Unchanged frames_;
  Unchanged commands_;
  Unchanged closed_;

  /// The DMs' way to their safe shapes without the engine: a command each period, within all limits.
  struct SafeWalk {
    /// What the mirrors have. It is empty, and they are left alone, if they never got a command.
    std::vector<float> command;
    std::int64_t sent_ns;
    std::int64_t moved_ns;
    std::uint64_t steps;
    /// Why the loop is open, if the walk is only to the base, in place of commands that the engine cannot send.
    std::optional<std::string> opening;

    /// For how long the sinks have refused all that was new.
    [[nodiscard]] std::int64_t refused_ns() const noexcept { return sent_ns - moved_ns; }
  };
  std::optional<SafeWalk> walk_;  ///< While the loop is parked.
  std::uint64_t parked_frames_ = 0;
  std::vector<std::string> interventions_;
  std::mutex checking_;
  bool is_on_ = false;
  std::jthread thread_;
};

}  // namespace tau0
