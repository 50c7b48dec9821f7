// The one way to change a running loop. It puts the operators' and the watchdog's changes in order, and tells the
// journal and the history sink of each. For any thread but a real-time one.
#pragma once

#include <mutex>

#include "rtc/base/error.hpp"
#include "rtc/formats/config/update.hpp"
#include "rtc/realtime/loop/engine.hpp"
#include "rtc/realtime/monitoring/guard.hpp"
#include "rtc/realtime/monitoring/history_sink.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/server/supervisor/light_limits.hpp"

namespace tau0 {

/// A request that is good in itself, but that the loop's state does not allow.
class Conflict : public Error {
 public:
  using Error::Error;
};

/// The parameter set in force.
struct LoopState {
  std::shared_ptr<const Parameters> parameters;
  std::uint64_t version = 0;
  std::optional<std::uint32_t> first_frame;
  std::string mode_reason;                             ///< Why the loop is open, closed, held or parked.
  std::shared_ptr<const CompressedMatrix> compressed;  ///< As the engine gives it.
  bool has_matrix = true;                              ///< If not, zeros stand in until the system is calibrated.
};

class ParameterServer {
 public:
  /// The engine has the configuration's parameters staged. All of these must outlive the parameter server; the history
  /// sink may be null.
  ParameterServer(const Config& config, Engine& engine, Wiring& wiring, Guard& guard, Journal& journal,
                  HistorySink* history_sink);

  [[nodiscard]] LoopState loop_state() const;

  // For operators. These return once the loop has taken the change up, or throw InputError or Conflict and change
  // nothing.
  /// A gain that no integrator is stable with must be forced.
  LoopState set(std::span<const Setting> settings, bool is_forced = false);
  /// The same for all live keys at once, from a configuration of the same loop that has its matrix. It is forced.
  LoopState load(const Config& loaded);
  LoopState set_mode(LoopMode mode);

  /// Puts the matrix in force that is prepared for the loss of this sensor, or the operators' own again. It waits while
  /// that is packed, and may throw as `set` does.
  void leave_out(std::optional<std::size_t> sensor);

  /// Changes `next`, a copy of the standing set, and returns the reason; or none, to leave it.
  using Adjustment = std::function<std::string(const std::shared_ptr<const Parameters>& standing, Parameters& next)>;
  /// For the slow loops: like `set`, but the journal is not told. It gives way, and returns nothing, if the watchdog
  /// has changed the set meanwhile or the loop has ended.
  std::optional<LoopState> adjust(const Adjustment& adjustment);

  // For the watchdog. None of these waits for an operator's matrix. Each is false if it changed nothing.
  bool open_if_closed(const std::string& reason);
  bool park(const std::string& reason);
  /// Opens a parked loop. The command is what the mirrors have, or empty if they never got one.
  bool resume(const std::vector<float>& command, const std::string& reason);
  void drop_played_disturbance();
  /// So that it cannot play again, or go on, unasked.
  void drop_disturbance(const std::string& reason);
  /// Sets the light limits once a closed loop has had its first frames, and takes them out once an open one has frames.
  /// Opening itself does not, since that would wait for every rank.
  void follow_light();
  /// Gives the least leak to a loop that has integrated without it for as many frames as it would remember with it.
  void bound_drift();
  /// Turns off a predictor that the guard has found to fail.
  void fall_back();

  /// False once the engine has ended, or is stuck.
  [[nodiscard]] bool is_engine_running();
  /// Whether the engine has failed to take up a set. It gets no other then.
  [[nodiscard]] bool is_engine_stuck() const noexcept { return is_engine_stuck_; }
  /// The longest that a living engine takes to take up a set.
  [[nodiscard]] std::int64_t patience_ns() const noexcept;

  /// Returns once a set that the engine is taking up has been passed to the history sink.
  void wait_for_change() { const std::scoped_lock lock(engine_mutex_); }
  /// Refuses all later changes, and leaves the engine's other methods to the caller.
  void retire();
  /// After `retire`: waits for a matrix that is being packed, so that the engine may be stopped.
  void wait_for_operators();

 private:
  LoopState apply(const std::function<Update(const Parameters&)>& make_update, bool is_forced);
  void require_running();
  void schedule_disturbance(Update& update) const;
  void adopt_limits(const Parameters& parameters);
  [[nodiscard]] bool is_light_flowing(std::uint64_t version) const;
  void consider_light(Fluxes fluxes, const Parameters& parameters);
  /// False if the engine has not taken it up.
  bool stage(const Parameters& next, bool is_amendment);
  bool commit(Parameters next, const std::string& reason, bool is_routine = false);
  bool commit_mode(LoopMode mode, const std::string& reason, std::optional<Resumption> resumption = {});

  const Config& config_;
  Engine& engine_;
  Wiring& wiring_;
  Guard& guard_;
  Journal& journal_;
  HistorySink* history_sink_;
  // In the order in which they are taken.
  std::mutex update_mutex_;
  std::mutex engine_mutex_;
  mutable std::mutex state_mutex_;
  LoopState state_;
  std::weak_ptr<const Matrix> missing_matrix_;  ///< Those zeros.
  // These two are under the `update_mutex_`.
  Fluxes light_;  ///< That the loop last closed on.
  bool is_judging_light_ = false;
  std::atomic<bool> expects_other_light_{false};  ///< An operator has opened the loop since.
  std::uint64_t commands_at_opening_ = 0;
  std::uint64_t commands_without_drift_ = 0;  ///< When the loop was last open, or had leak enough.
  std::optional<double> operators_leak_;      ///< While the one that `bound_drift` gave is in force.
  bool is_retired_ = false;
  std::atomic<bool> is_engine_stuck_{false};
};

}  // namespace tau0
