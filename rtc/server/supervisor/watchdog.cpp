#include "rtc/server/supervisor/watchdog.hpp"

#include <fmt/format.h>

#include "rtc/model/walk.hpp"
#include "rtc/server/supervisor/fault_alarms.hpp"

namespace tau0 {
namespace {

constexpr std::size_t most_interventions_kept = 100;
constexpr std::int64_t refusal_timeout_ns = 2 * ns_per_s;
constexpr const char* refusal_text = "a mirror does not have its safe shape, because its sink refuses the commands";
constexpr double least_lasting_periods = 10;

constexpr std::int64_t silence_alarm_ns = 250 * ns_per_ms;
constexpr std::int64_t no_camera_alarm_ns = 2 * ns_per_s;
constexpr std::int64_t stalled_opening_ns = 100 * ns_per_ms;

std::int64_t at_least_ten_periods(const Config& config, std::int64_t duration_ns) noexcept {
  return std::max(duration_ns, static_cast<std::int64_t>(least_lasting_periods * ns_per_s / config.system.rate_hz));
}

std::vector<float> base_of(const System& system, const Parameters& parameters) {
  const ActuatorLimits limits(system, parameters);
  std::vector<float> base(limits.low.size());
  for (std::size_t a = 0; a < base.size(); ++a) base[a] = std::clamp(parameters.base(a), limits.low[a], limits.high[a]);
  return with_masks(system, parameters, std::move(base));
}

}  // namespace

std::int64_t silence_limit_ns(const Config& config) noexcept {
  const std::int64_t stated_ns = std::chrono::nanoseconds(config.silence_timeout).count();
  return stated_ns == 0 ? 0 : at_least_ten_periods(config, stated_ns);
}

Watchdog::Watchdog(const Config& config, Wiring& wiring, Guard& guard, ParameterServer& parameter_server,
                   Journal& journal, HistorySink* history_sink)
    : config_(config),
      wiring_(wiring),
      guard_(guard),
      parameter_server_(parameter_server),
      journal_(journal),
      history_sink_(history_sink),
      alarms_(config.system),
      lost_sensors_(config, guard, parameter_server, journal),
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
    if (guard_.take_renumbering()) parameter_server_.drop_disturbance("the camera's frame numbers have started anew");
    parameter_server_.follow_light();
    parameter_server_.bound_drift();
    parameter_server_.fall_back();
    parameter_server_.drop_played_disturbance();
    lost_sensors_.follow();
    update_fault_alarms(config_.system, guard_, journal_);
    journal_.clear("watchdog");
    if (config_.is_lock_step) return false;
    log_silences();
    const std::optional<std::string> silence = lasting_silence();
    if (silence && !walk_) park_for_silence(*silence);
    if (is_opening_stalled()) {
      const std::string reason = parameter_server_.loop_state().mode_reason;
      if (park("no commands leave that would open the loop, so the supervisor sends them")) walk_->opening = reason;
    }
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

void Watchdog::update_silence_alarm(std::size_t sensor, const Silences& silences, std::int64_t lasted_ns) {
  const std::string& name = config_.system.sensors[sensor].name;
  const bool is_closed = parameter_server_.loop_state().parameters->mode == LoopMode::closed;
  std::string text;
  if (lasted_ns >= at_least_ten_periods(config_, silence_alarm_ns) && !walk_) {
    text = fmt::format("sensor \"{}\" is silent, so no commands leave. Check its camera and its link", name);
  } else if (closed_.lasted_ns(is_closed ? 1 : 0, time_.add_ns()) >=
                 at_least_ten_periods(config_, no_camera_alarm_ns) &&
             !silences.has_sent) {
    text = fmt::format(
        "the loop is closed, but sensor \"{}\" has sent no frame, so no commands leave. Check that its "
        "camera sends to {}",
        name, config_.sources[sensor].address);
  }
  journal_.set_alarm("silent " + name, text);
}

std::optional<std::string> Watchdog::lasting_silence() {
  const std::int64_t limit_ns = silence_limit_ns(config_);
  const std::int64_t time_ns = time_.add_ns();
  const std::string span = fmt::format("{:g} ms", static_cast<double>(limit_ns) / ns_per_ms);
  // This is what shows if the real-time thread hangs, since it would be the one to notice a silent camera.
  const std::optional<std::uint32_t> newest = wiring_.newest_frame();
  const bool has_none_ended = frames_.lasted_ns(newest ? *newest + std::uint64_t{1} : 0, time_ns) >= limit_ns;
  std::optional<std::string> reason;
  for (std::size_t s = sensors_.size(); s-- > 0;) {
    const Silences silences = wiring_.silences().of(s);
    const std::int64_t lasted_ns = sensors_[s].lasted_ns(silences.is_going_on ? silences.count : 0, time_ns);
    const bool is_needed = !config_.system.sensors[s].is_optional || (!newest && !config_.system.sensors[s].is_slow());
    update_silence_alarm(s, is_needed ? silences : Silences{.has_sent = true}, is_needed ? lasted_ns : 0);
    if ((is_needed && lasted_ns >= limit_ns) || (has_none_ended && silences.is_going_on))
      reason = fmt::format("sensor \"{}\" has been silent for {}", config_.system.sensors[s].name, span);
  }
  if (!reason && has_none_ended) reason = "no frame has ended for " + span;
  const std::shared_ptr<const Parameters> set = parameter_server_.loop_state().parameters;
  const bool is_at_rest = set->mode == LoopMode::open && !config_.parks_open_loop && !set->safety.has_shapes() &&
                          !set->disturbance.sequence && !guard_.fault(Fault::refused).stands;
  return limit_ns == 0 || is_at_rest ? std::nullopt : reason;
}

bool Watchdog::is_opening_stalled() {
  const bool is_opening = silence_limit_ns(config_) > 0 && !walk_ && guard_.is_walking() &&
                          parameter_server_.loop_state().parameters->mode == LoopMode::open;
  return commands_.lasted_ns(is_opening ? guard_.commands() + 1 : 0, time_.add_ns()) >=
         at_least_ten_periods(config_, stalled_opening_ns);
}

void Watchdog::begin_walk() {
  std::vector<float> command = wiring_.take_over();
  const std::int64_t now = wiring_.clock().now_ns();
  walk_ = SafeWalk{.command = std::move(command), .sent_ns = now, .moved_ns = now, .steps = 0, .opening = {}};
}

bool Watchdog::step_walk(const Parameters& parameters) {
  if (walk_->command.empty()) return false;
  const System& system = config_.system;
  const std::vector<float> next =
      step_to(system, parameters, walk_->command,
              walk_->opening ? base_of(system, parameters) : parked_shape(system, parameters, walk_->command));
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
  guard_.note_shape(walk_->command);
  if (history_sink_ != nullptr) history_sink_->note_command(wiring_.supervisor_frame(), walk_->command);
  return true;
}

bool Watchdog::park(const std::string& reason) {
  parked_frames_ = guard_.parked_frames();
  if (!parameter_server_.park(reason)) return journal_.wake(), false;
  begin_walk();
  return true;
}

void Watchdog::park_for_silence(const std::string& reason) {
  if (!park(reason)) return;
  intervene("silence", "the supervisor has taken the mirrors over: " + reason);
  parameter_server_.drop_disturbance("the supervisor has taken the mirrors over");
}

bool Watchdog::step_while_parked() {
  // An opening goes on while frames come, since none of them may give a command.
  if ((walk_->opening && walk_->refused_ns() == 0) || guard_.parked_frames() == parked_frames_) {
    if (walk_->refused_ns() > refusal_timeout_ns) journal_.raise("sink", refusal_text);
    if (walk_->refused_ns() == 0) journal_.clear("sink");
    if (step_walk(*parameter_server_.loop_state().parameters)) return true;
    if (!walk_->opening) return false;
    hand_back(*walk_->opening);
    guard_.begin_walk(0);
    return false;
  }
  hand_back("frames came again after a silence");
  frames_ = {};
  sensors_.assign(sensors_.size(), {});
  journal_.clear("silence");
  journal_.write(EventKind::note, "frames come again: the engine has the mirrors, with the loop open");
  return false;
}

void Watchdog::hand_back(const std::string& reason) {
  journal_.clear("sink");
  wiring_.hand_back();
  parameter_server_.resume(walk_->command, reason);
  walk_.reset();
}

void Watchdog::intervene(const std::string& alarm, const std::string& text) {
  journal_.clear(alarm);
  journal_.raise(alarm, text);
  if (history_sink_ != nullptr) history_sink_->note_fault(text);
  if (interventions_.size() < most_interventions_kept) interventions_.push_back(text);
}

void Watchdog::leave_safe() {
  const LoopState standing = parameter_server_.loop_state();
  if (!walk_) begin_walk();
  walk_->opening.reset();
  while (step_walk(*standing.parameters)) {
    if (walk_->refused_ns() > refusal_timeout_ns) return intervene("sink", refusal_text);
  }
  if (walk_->steps > 0) {
    journal_.write(EventKind::note, fmt::format("the mirrors were brought to their safe shapes in {} step{}",
                                                walk_->steps, walk_->steps == 1 ? "" : "s"));
  }
}

}  // namespace tau0
