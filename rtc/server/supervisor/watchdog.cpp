#include "rtc/server/supervisor/watchdog.hpp"

#include <fmt/core.h>

namespace tau0 {
namespace {

constexpr std::size_t most_interventions_kept = 100;
constexpr std::int64_t refusal_timeout_ns = 2 * ns_per_s;
constexpr const char* refusal_text = "a mirror does not have its safe shape, because its sink refuses the commands";
constexpr double least_lasting_periods = 10;

/// 0 if silence is never acted on.
std::int64_t silence_limit_ns(const Config& config) noexcept {
  const std::int64_t stated_ns = std::chrono::nanoseconds(config.silence_timeout).count();
  const auto least_ns = static_cast<std::int64_t>(least_lasting_periods * ns_per_s / config.system.rate_hz);
  return stated_ns == 0 ? 0 : std::max(stated_ns, least_ns);
}

/// The command that follows this one on the way to the safe shapes; the same if it is there.
std::vector<float> step_to_safety(const System& system, const Parameters& parameters, std::vector<float> command) {
  const std::vector<float> goal = with_safe_shapes(system, parameters.safety, command);
  for (std::size_t a = 0; a < command.size(); ++a) {
    const float step = usable_step(parameters, a);
    command[a] = std::clamp(std::clamp(goal[a], command[a] - step, command[a] + step), -parameters.limit[a],
                            parameters.limit[a]);
  }
  return command;
}

}  // namespace

Watchdog::Watchdog(const Config& config, Wiring& wiring, Guard& guard, ParameterServer& parameter_server,
                   Journal& journal, HistorySink* history_sink)
    : config_(config),
      wiring_(wiring),
      guard_(guard),
      parameter_server_(parameter_server),
      journal_(journal),
      history_sink_(history_sink),
      alarms_(config.system),
      time_(wiring.clock()),
      sensors_(config.system.sensors.size()) {}

void Watchdog::start() {
  constexpr std::int64_t longest_tick_ns = 100 * ns_per_ms;
  const std::int64_t limit_ns = silence_limit_ns(config_);
  const std::int64_t tick_ns = limit_ns == 0 ? longest_tick_ns : std::clamp(limit_ns / 8, ns_per_ms, longest_tick_ns);
  is_on_ = true;
  thread_ = std::jthread([this, tick_ns](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!check()) wiring_.silences().wait(tick_ns);
    }
  });
}

void Watchdog::stop() noexcept {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  wiring_.silences().wake();
  thread_.join();
  const std::scoped_lock lock(checking_);
  is_on_ = false;
}

bool Watchdog::check() {
  const std::scoped_lock lock(checking_);
  if (!is_on_) return false;
  try {
    if (const auto reason = guard_.take_trip(); reason && parameter_server_.open_if_closed(*reason))
      intervene("guard", "the loop was opened: " + *reason);
    if (!config_.is_lock_step) log_silences();
    parameter_server_.drop_played_disturbance();
    const std::optional<std::string> silence = lasting_silence();
    if (silence && !walk_) park(*silence);
    return walk_ && step_while_parked();
  } catch (const std::exception& error) {
    journal_.raise("watchdog", std::string("the watchdog has failed, and tries again: ") + error.what());
    return false;
  }
}

void Watchdog::log_silences() {
  for (std::size_t s = 0; s < sensors_.size(); ++s) {
    for (const Event& event : alarms_.update(s, wiring_.silences().of(s), wiring_.clock().now_ns()))
      journal_.write(event.kind, event.text);
  }
}

std::optional<std::string> Watchdog::lasting_silence() {
  const std::int64_t limit_ns = silence_limit_ns(config_);
  if (limit_ns == 0) return std::nullopt;
  const std::int64_t time_ns = time_.add_ns();
  const std::string span = fmt::format("{:g} ms", static_cast<double>(limit_ns) / ns_per_ms);
  std::optional<std::string> reason;
  // This is what shows if the real-time thread hangs, since it would be the one to notice a silent camera.
  const std::optional<std::uint32_t> newest = wiring_.newest_frame();
  if (frames_.lasted_ns(newest ? *newest + std::uint64_t{1} : 0, time_ns) >= limit_ns)
    reason = "no frame has ended for " + span;
  for (std::size_t s = 0; s < sensors_.size(); ++s) {
    const Silences silences = wiring_.silences().of(s);
    const std::int64_t lasted_ns = sensors_[s].lasted_ns(silences.is_going_on ? silences.count : 0, time_ns);
    if (lasted_ns >= limit_ns || (reason && silences.is_going_on))
      return fmt::format("sensor \"{}\" has been silent for {}", config_.system.sensors[s].name, span);
  }
  return reason;
}

void Watchdog::begin_walk() {
  std::vector<float> command = wiring_.take_over();
  const std::int64_t now = wiring_.clock().now_ns();
  walk_ = SafeWalk{.command = std::move(command), .sent_ns = now, .moved_ns = now, .steps = 0};
}

bool Watchdog::step_walk(const Parameters& parameters) {
  if (walk_->command.empty()) return false;
  std::vector<float> next = step_to_safety(config_.system, parameters, walk_->command);
  if (next == walk_->command) return false;
  // From the last one as it really left: after a delay, catching up would be too fast for the mirror.
  const std::int64_t due_ns = walk_->sent_ns + static_cast<std::int64_t>(ns_per_s / config_.system.rate_hz);
  Clock& clock = wiring_.clock();
  for (std::int64_t now = clock.now_ns(); now < due_ns; now = clock.now_ns()) clock.sleep_ns(due_ns - now);
  std::vector<float> taken = wiring_.send_for_supervisor(next);
  walk_->sent_ns = clock.now_ns();
  if (taken == walk_->command) return true;
  walk_->command = std::move(taken);
  walk_->moved_ns = walk_->sent_ns;
  ++walk_->steps;
  guard_.note_peaks(walk_->command);
  if (history_sink_ != nullptr) history_sink_->note_command(wiring_.supervisor_frame(), walk_->command);
  return true;
}

void Watchdog::park(const std::string& reason) {
  parked_frames_ = guard_.parked_frames();
  if (!parameter_server_.park(reason))
    return journal_.wake();  // The engine has ended or is stuck, and so the run ends.
  begin_walk();
  intervene("silence", "the supervisor has taken the mirrors over: " + reason);
}

bool Watchdog::step_while_parked() {
  if (guard_.parked_frames() == parked_frames_) {
    if (walk_->refused_ns() > refusal_timeout_ns) journal_.raise("sink", refusal_text);
    if (walk_->refused_ns() == 0) journal_.clear("sink");
    return step_walk(*parameter_server_.loop_state().parameters);
  }
  journal_.clear("sink");
  wiring_.hand_back();
  const bool has_resumed = parameter_server_.resume(walk_->command, "frames came again after a silence");
  walk_.reset();
  frames_ = {};
  sensors_.assign(sensors_.size(), {});
  journal_.clear("silence");
  if (has_resumed) journal_.write(EventKind::note, "frames come again: the engine has the mirrors, with the loop open");
  return false;
}

void Watchdog::intervene(const std::string& alarm, const std::string& text) {
  journal_.clear(alarm);
  journal_.raise(alarm, text);
  if (history_sink_ != nullptr) history_sink_->note_fault(text);
  if (interventions_.size() < most_interventions_kept) interventions_.push_back(text);
}

void Watchdog::leave_safe() {
  const LoopState standing = parameter_server_.loop_state();
  if (!standing.parameters->safety.has_shapes()) return;
  if (!walk_) begin_walk();
  while (step_walk(*standing.parameters)) {
    if (walk_->refused_ns() > refusal_timeout_ns) return intervene("sink", refusal_text);
  }
  if (walk_->steps > 0) {
    journal_.write(EventKind::note, fmt::format("the mirrors were brought to their safe shapes in {} step{}",
                                                walk_->steps, walk_->steps == 1 ? "" : "s"));
  }
}

}  // namespace tau0
