#include "rtc/server/supervisor/parameter_server.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/formats/config/loading.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/server/supervisor/gain_check.hpp"
#include "rtc/server/supervisor/limit_check.hpp"
#include "rtc/server/supervisor/spot_renewal.hpp"

namespace tau0 {
namespace {

constexpr double disturbance_lead_s = 0.1;

[[noreturn]] void refuse_as_ended() {
  throw Conflict("the loop has ended");
}

/// A resumption holds for its own set alone.
std::shared_ptr<const Parameters> without_resumption(std::shared_ptr<const Parameters> parameters) {
  if (!parameters->resumption) return parameters;
  auto lasting = std::make_shared<Parameters>(*parameters);
  lasting->resumption.reset();
  return lasting;
}

/// Any other filter than an integrator has its own leak, and another would move its poles.
bool is_safe_to_leak(const Parameters& parameters) {
  const auto integrates = [](const MirrorLaw& law) { return law.denominator == MirrorLaw().denominator; };
  return std::ranges::all_of(parameters.laws, integrates);
}

/// 0 where no leak is needed, or none is safe to add. Pseudo open-loop control forgets by itself. A dense form has only
/// its rounding.
double needed_leak(const Config& config, const LoopState& state) {
  const std::vector<float>& modal_leaks = state.parameters->modal.leak;
  if (!modal_leaks.empty() && std::ranges::min(modal_leaks) >= config.least_leak) return 0;
  if (state.parameters->pseudo_open_loop.product || !is_safe_to_leak(*state.parameters)) return 0;
  if (!state.compressed || !state.compressed->is_dense()) return config.least_leak;
  return state.compressed->entries == Precision::f16 ? std::min(config.least_leak, half_precision_bound) : 0;
}

const char* cause_of(PredictorMonitor::Finding finding) {
  if (finding == PredictorMonitor::Finding::worse) return "the integrator would do better";
  if (finding == PredictorMonitor::Finding::grown) return "the residual has doubled";
  return "its commands swing, as when the sensors do not see the mirrors as its interaction matrix says";
}

}  // namespace

ParameterServer::ParameterServer(const Config& config, Engine& engine, Wiring& wiring, Guard& guard, Journal& journal,
                                 HistorySink* history_sink)
    : config_(config),
      engine_(engine),
      wiring_(wiring),
      guard_(guard),
      journal_(journal),
      history_sink_(history_sink),
      state_{std::make_shared<const Parameters>(config.parameters),
             engine.version(),
             {},
             "it started so",
             engine.compressed(),
             !config.lacks_matrix} {
  if (config.lacks_matrix) missing_matrix_ = config.parameters.matrix;
  const std::optional<Resumption>& resumption = config.parameters.resumption;
  const std::vector<float> shape = resumption ? resumption->command : shape_at_start(config.system, config.parameters);
  adopt_limits(config.parameters);
  guard_.note_shape(shape);
  wiring_.assume(shape, resumption.has_value());
  if (resumption) guard_.begin_walk(state_.version);
  if (history_sink_ != nullptr)
    history_sink_->note_change({state_.version, {}, utc_ns(), "start", state_.parameters, state_.compressed});
  state_.parameters = without_resumption(state_.parameters);
}

void ParameterServer::adopt_limits(const Parameters& parameters) {
  guard_.adopt(parameters);
  wiring_.set_catch_up_limits({config_.system, parameters});
}

LoopState ParameterServer::loop_state() const {
  const std::scoped_lock lock(state_mutex_);
  return state_;
}

std::int64_t ParameterServer::patience_ns() const noexcept {
  return std::chrono::nanoseconds(config_.system.frame_timeout).count() + 5 * ns_per_s;
}

bool ParameterServer::is_engine_running() {
  const std::unique_lock lock(engine_mutex_, std::try_to_lock);
  return !is_engine_stuck_ && (!lock || engine_.is_running());
}

void ParameterServer::require_running() {
  if (is_retired_ || is_engine_stuck_ || !engine_.is_running()) refuse_as_ended();
}

LoopState ParameterServer::set(std::span<const Setting> settings, bool is_forced) {
  return apply([&](const Parameters& before) { return apply_settings(config_, before, settings); }, is_forced);
}

LoopState ParameterServer::load(const Config& loaded) {
  return apply(
      [&](const Parameters& before) {
        return update_to(config_.system, before, loaded.parameters, !loaded.lacks_matrix);
      },
      true);
}

LoopState ParameterServer::apply(const std::function<Update(const Parameters&)>& make_update, bool is_forced) {
  if (history_sink_ != nullptr) history_sink_->wait_for_room();
  const std::scoped_lock updating(update_mutex_);
  const LoopState before = loop_state();  // So that an old matrix is not freed while the watchdog is locked out.
  Update update = make_update(*before.parameters);
  require_spot_pixels(wiring_.ports(), update.parameters);
  if (!is_forced) check_gains(config_.system, *before.parameters, config_.system, update.parameters);
  {
    const std::scoped_lock lock(engine_mutex_);
    require_running();
  }
  set_light_limits(config_.system, is_judging_light_ ? light_ : Fluxes(), update.parameters);
  update.parameters.lost_sensor = before.parameters->lost_sensor;
  engine_.prepare(in_force(update.parameters));

  const std::scoped_lock lock(engine_mutex_);
  require_running();
  // The watchdog may have opened the loop meanwhile, dropped the disturbance, or raised the leak.
  const std::shared_ptr<const Parameters> standing = loop_state().parameters;
  update.parameters.mode = standing->mode;
  if (!standing->disturbance.sequence && !update.has_new_sequence) update.parameters.disturbance = {};
  const bool keeps_raised_leak = !update.has_leak && is_safe_to_leak(update.parameters);
  if (operators_leak_ && !update.has_leak) {
    update.parameters.leak = keeps_raised_leak ? standing->leak : *operators_leak_;
    if (!keeps_raised_leak) update.summary += fmt::format(" controller.leak={:g}", *operators_leak_);
  }
  if (update.lacks_matrix && (standing->mode == LoopMode::closed || standing->mode == LoopMode::hold))
    throw Conflict("reconstructor.matrix: found null, but the loop needs a matrix unless it is open", "tau0 ctl open");
  check_limits(config_.system, *standing, update.parameters, guard_.shape(), guard_.fault(Fault::refused));
  schedule_disturbance(update);
  if (update.lacks_matrix) missing_matrix_ = update.parameters.matrix;
  if (!commit(std::move(update.parameters), update.summary)) refuse_as_ended();
  try {  // The command may have grown before the limits took effect, and they never push it back.
    if (has_bounds(*loop_state().parameters)) wiring_.wait_for_delivery();
    check_coupled_limits(config_.system, *standing, *loop_state().parameters, guard_.shape());
  } catch (const Conflict&) {
    commit(*standing, "that was taken back, since the command had outgrown its limits");
    throw;
  }
  if (!keeps_raised_leak) operators_leak_.reset();
  if (update.has_predictor) journal_.clear("predictor");
  LoopState now = loop_state();
  const Disturbance& disturbance = now.parameters->disturbance;
  if ((update.has_new_sequence || update.has_first_frame) && now.first_frame &&
      frames_between(disturbance.first_frame, *now.first_frame) > 0) {
    journal_.write(EventKind::alarm, fmt::format("the disturbance was due at frame {}, but joins in only at frame {}",
                                                 disturbance.first_frame, *now.first_frame));
  }
  return now;
}

void ParameterServer::leave_out(std::optional<std::size_t> sensor) {
  const std::scoped_lock updating(update_mutex_);
  const auto next = [&] {
    Parameters set = *loop_state().parameters;
    set.lost_sensor = sensor;
    return set;
  };
  const auto has_ended = [&] { return is_retired_ || is_engine_stuck_; };
  if (const std::scoped_lock lock(engine_mutex_); has_ended()) return;
  engine_.prepare(in_force(next()));
  const std::scoped_lock lock(engine_mutex_);
  if (has_ended()) return;
  commit(next(), sensor
                     ? fmt::format("the matrix without sensor \"{}\" is in force", config_.system.sensors[*sensor].name)
                     : "the matrix for all sensors is in force again");
}

std::optional<LoopState> ParameterServer::adjust(const Adjustment& adjustment) {
  if (history_sink_ != nullptr) history_sink_->wait_for_room();
  const std::scoped_lock updating(update_mutex_);
  LoopState before = loop_state();
  Parameters next = *before.parameters;
  const std::string reason = adjustment(before.parameters, next);
  if (reason.empty()) return before;
  const auto may_go_on = [&] {
    return !is_retired_ && !is_engine_stuck_ && engine_.is_running() && loop_state().parameters == before.parameters;
  };
  std::unique_lock lock(engine_mutex_);
  if (!may_go_on()) return std::nullopt;
  lock.unlock();
  engine_.prepare(in_force(next));
  lock.lock();
  if (!may_go_on() || !commit(std::move(next), reason, true)) return std::nullopt;
  return loop_state();
}

LoopState ParameterServer::set_mode(LoopMode mode) {
  std::unique_lock updating(update_mutex_, std::defer_lock);
  if (mode == LoopMode::closed) updating.lock();
  if (mode == LoopMode::open) expects_other_light_ = true;
  const std::scoped_lock lock(engine_mutex_);
  require_running();
  LoopState before = loop_state();
  if (before.parameters->mode == LoopMode::parked && mode != LoopMode::open) {
    throw Conflict("the supervisor has the mirrors: " + before.mode_reason,
                   "the loop opens by itself when frames come again, and can be closed then");
  }
  if (mode == LoopMode::closed && !before.has_matrix)
    throw Conflict("the loop cannot close without a matrix", "run tau0 calibrate all, or set reconstructor.matrix");
  if (before.parameters->mode == mode || before.parameters->mode == LoopMode::parked) return before;
  const char* reason = "an operator asked for it";
  if (mode != LoopMode::closed) {
    if (!commit_mode(mode, reason)) refuse_as_ended();
    return loop_state();
  }
  Parameters next = *before.parameters;
  next.mode = mode;
  const bool is_flowing = is_light_flowing(before.version);
  if (is_flowing) consider_light(guard_.fluxes(), next);
  is_judging_light_ = !expects_other_light_;
  set_light_limits(config_.system, is_judging_light_ ? light_ : Fluxes(), next);
  if (!commit(std::move(next), reason)) refuse_as_ended();
  journal_.clear("guard");
  return loop_state();
}

void ParameterServer::consider_light(Fluxes fluxes, const Parameters& parameters) {
  light_ = light_to_close_on(config_.system, std::move(fluxes), light_, parameters.safety.min_light,
                             expects_other_light_.exchange(false));
}

void ParameterServer::schedule_disturbance(Update& update) const {
  if (!update.has_new_sequence && !update.has_first_frame) return;
  std::uint32_t& first = update.parameters.disturbance.first_frame;
  const std::optional<std::uint32_t> newest = wiring_.newest_frame();
  if (!update.has_first_frame) {
    if (!newest) throw Conflict("disturbance.first_frame: no frame has come yet, so it has no default", "set it too");
    first = *newest + 2 + static_cast<std::uint32_t>(std::ceil(disturbance_lead_s * config_.system.rate_hz));
  } else if (newest && frames_between(*newest, first) <= 0) {
    throw Conflict(fmt::format("disturbance.first_frame: found {}, but the loop is at frame {}", first, *newest),
                   "pick a later frame; without the key, a new sequence starts in a tenth of a second");
  }
}

bool ParameterServer::stage(const Parameters& next, bool is_amendment) {
  try {
    is_amendment ? engine_.amend(next, patience_ns()) : static_cast<void>(engine_.stage(next, patience_ns()));
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    journal_.write(EventKind::alarm, error.what());
    is_engine_stuck_ = true;
    return false;
  }
  if (engine_.has_adopted()) return true;
  is_engine_stuck_ = engine_.is_running();
  return false;
}

bool ParameterServer::commit(Parameters next, const std::string& reason, bool is_routine) {
  Parameters staged = in_force(next);
  if (!stage(staged, false)) return false;
  next.resumption.reset();
  const std::uint64_t version = loop_state().version + 1;
  const Change change{version,
                      engine_.first_frame(),
                      utc_ns(),
                      reason,
                      std::make_shared<const Parameters>(std::move(staged)),
                      engine_.compressed()};
  const bool has_matrix = next.matrix != missing_matrix_.lock();
  LoopState now{
      next.lost_sensor ? std::make_shared<const Parameters>(std::move(next)) : without_resumption(change.parameters),
      version,
      change.first_frame,
      loop_state().mode_reason,
      change.compressed,
      has_matrix};
  const bool is_new_mode = change.parameters->mode != loop_state().parameters->mode;
  if (is_new_mode) now.mode_reason = reason;
  adopt_limits(*change.parameters);
  const std::string line = fmt::format(
      "version {}{}: {}{}", version, change.first_frame ? fmt::format(" from frame {}", *change.first_frame) : "",
      is_new_mode ? fmt::format("loop {}: ", name_of(change.parameters->mode)) : "", reason);
  if (!is_routine) journal_.write(EventKind::setting, line);
  if (history_sink_ != nullptr) history_sink_->note_change(change);
  const std::scoped_lock lock(state_mutex_);
  std::swap(state_, now);
  return true;
}

bool ParameterServer::commit_mode(LoopMode mode, const std::string& reason, std::optional<Resumption> resumption) {
  if (is_retired_ || is_engine_stuck_) return false;
  Parameters next = *loop_state().parameters;
  if (mode == LoopMode::open && (guard_.commands() > 0 || resumption)) guard_.begin_walk(loop_state().version + 1);
  commands_at_opening_ = guard_.commands();
  next.mode = mode;
  next.resumption = std::move(resumption);
  return commit(std::move(next), reason);
}

bool ParameterServer::open_if_closed(const std::string& reason) {
  const std::scoped_lock lock(engine_mutex_);
  return loop_state().parameters->mode == LoopMode::closed && commit_mode(LoopMode::open, reason);
}

bool ParameterServer::park(const std::string& reason) {
  const std::scoped_lock lock(engine_mutex_);
  return commit_mode(LoopMode::parked, reason);
}

bool ParameterServer::resume(const std::vector<float>& command, const std::string& reason) {
  const std::scoped_lock lock(engine_mutex_);
  return commit_mode(LoopMode::open, reason, command.empty() ? std::nullopt : std::optional(Resumption{command}));
}

// Else it would play again when a camera restarts, and its frame numbers come round.
void ParameterServer::drop_played_disturbance() {
  const auto has_played = [&] {
    const LoopState now = loop_state();
    const Disturbance& disturbance = now.parameters->disturbance;
    const std::optional<std::uint32_t> newest = wiring_.newest_frame();
    if (!disturbance.sequence || !newest) return false;
    const std::size_t frames = disturbance.sequence->size() / config_.system.actuator_count() * disturbance.repeat;
    const std::int64_t played = frames_between(disturbance.first_frame, *newest);
    return played + 1 >= static_cast<std::int64_t>(frames);
  };
  if (!has_played()) return;
  const std::scoped_lock lock(engine_mutex_);
  if (is_retired_ || is_engine_stuck_ || !has_played()) return;
  Parameters next = *loop_state().parameters;
  next.disturbance = {};
  commit(std::move(next), "the disturbance has ended");
}

void ParameterServer::drop_disturbance(const std::string& reason) {
  const std::scoped_lock lock(engine_mutex_);
  if (is_retired_ || is_engine_stuck_ || !loop_state().parameters->disturbance.sequence) return;
  Parameters next = *loop_state().parameters;
  next.disturbance = {};
  const std::string text = "the disturbance was dropped, since " + reason;
  if (commit(std::move(next), text)) journal_.write(EventKind::alarm, text);
}

// In lock-step, or after a pause, the next frame may have quite another light than the last.
bool ParameterServer::is_light_flowing(std::uint64_t version) const {
  for (std::size_t s = 0; s < config_.system.sensors.size(); ++s) {
    if (wiring_.silences().of(s).is_going_on && !config_.system.sensors[s].is_optional) return false;
  }
  return !config_.is_lock_step && guard_.has_fluxes_of(version);
}

void ParameterServer::follow_light() {
  const auto is_image = [](const Sensor& sensor) { return has_pixels(sensor.type); };
  const std::unique_lock updating(update_mutex_, std::try_to_lock);
  if (!updating || std::ranges::none_of(config_.system.sensors, is_image)) return;
  const std::scoped_lock lock(engine_mutex_);
  const std::shared_ptr<const Parameters> standing = loop_state().parameters;
  const bool has_closed = guard_.take_closing_light() && standing->mode == LoopMode::closed;
  const bool has_brightened = guard_.take_brighter_light() && standing->mode == LoopMode::closed;
  const bool has_opened =
      is_judging_light_ && standing->mode == LoopMode::open && guard_.commands() > commands_at_opening_ + command_slots;
  if (is_retired_ || is_engine_stuck_ || !(has_closed || has_brightened || has_opened)) return;
  if (has_closed) consider_light(guard_.fluxes(), *standing);
  if (has_brightened) light_ = with_brighter_stars(config_.system, guard_.fluxes(), std::move(light_));
  is_judging_light_ = !has_opened;
  auto next = std::make_shared<Parameters>(*standing);
  set_light_limits(config_.system, has_opened ? Fluxes() : light_, *next);
  if (!stage(in_force(*next), true)) return;
  const std::scoped_lock state_lock(state_mutex_);
  state_.parameters = std::move(next);
}

// The error of a rounded or compressed matrix reaches modes that the matrix itself leaves alone, so nothing takes it
// out again. Some of them even grow.
void ParameterServer::bound_drift() {
  double leak = 0;
  const auto is_due = [&] {
    const LoopState now = loop_state();
    const LoopMode mode = now.parameters->mode;
    const std::uint64_t commands = guard_.commands();
    leak = needed_leak(config_, now);
    if ((mode != LoopMode::closed && mode != LoopMode::hold) || now.parameters->leak >= leak)
      commands_without_drift_ = commands;
    return mode == LoopMode::closed && static_cast<double>(commands - commands_without_drift_) * leak >= 1;
  };
  if (!is_due()) return;
  const std::scoped_lock lock(engine_mutex_);
  if (is_retired_ || is_engine_stuck_ || !is_due()) return;
  Parameters next = *loop_state().parameters;
  const std::string text = fmt::format(
      "controller.leak was raised from {:g} to {:g}, or the error of the {} matrix would add up (safety.least_leak)",
      next.leak, leak, name_of(config_.system.precision));
  operators_leak_ = operators_leak_.value_or(next.leak);
  next.leak = leak;
  if (commit(std::move(next), text)) journal_.write(EventKind::alarm, text);
}

// Not beside an operator's change, which may be packing gains of its own.
void ParameterServer::fall_back() {
  const PredictorFailure failure = guard_.predictor_failure();
  if (failure.finding == PredictorMonitor::Finding::none) return;
  const std::unique_lock updating(update_mutex_, std::try_to_lock);
  if (!updating) return;
  const std::scoped_lock lock(engine_mutex_);
  const LoopState standing = loop_state();
  // Another set may have brought a new predictor. If not, the guard finds it again.
  if (!is_retired_ && !is_engine_stuck_ && failure.version == static_cast<std::uint32_t>(standing.version)) {
    Parameters next = *standing.parameters;
    next.predictor.is_enabled = false;
    const std::string text =
        fmt::format("the predictor was turned off, since {}. Learn another with tau0 optimize --predictor",
                    cause_of(failure.finding));
    if (commit(std::move(next), text)) journal_.raise("predictor", text);
  }
  guard_.clear_predictor_failure();
}

void ParameterServer::retire() {
  const std::scoped_lock lock(engine_mutex_);
  is_retired_ = true;
}

void ParameterServer::wait_for_operators() {
  const std::scoped_lock lock(update_mutex_);
}

}  // namespace tau0
