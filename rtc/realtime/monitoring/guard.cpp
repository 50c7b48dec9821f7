#include "rtc/realtime/monitoring/guard.hpp"

#include <fmt/format.h>

#include <cmath>
#include <tuple>

namespace tau0 {
namespace {

constexpr std::uint32_t default_recovery_frames = 14;
/// Of the gain, for each frame that is dark or refused: one such frame costs little, and four stop the integrator.
constexpr double cut_per_frame = 0.25;
/// Of an actuator's range. Even a camera without noise sees that.
constexpr float visible_share = 0.02F;
/// Likewise. Turbulence does not change by so much in a frame.
constexpr float swing_share = 0.1F;
constexpr std::uint32_t lasting_frames = 10;
/// So that a fault that flickers is one alarm.
constexpr std::uint32_t clearing_frames = 20;

bool is_lasting(std::uint64_t run, std::uint32_t frames) noexcept {
  return frames > 0 && run >= frames;
}

}  // namespace

Guard::Guard(const System& system, CommandRingHeader& words, std::int64_t stall_ns)
    : system_(system),
      words_(words),
      stall_ns_(stall_ns),
      saturation_(system),
      predictor_(system),
      dark_counts_(system.slope_count()),
      fluxes_(system.slope_count(), light_frames),
      last_commands_(system.actuator_count(), 1),
      last_command_(system.actuator_count()) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    freezes_.emplace_back(system.sensors[s], system.first_slope(s), system.actuator_count());
  }
}

void Guard::adopt(const Parameters& parameters) {
  Settings settings{.safety = parameters.safety,
                    .recovery_frames = parameters.ramp_frames > 0 ? parameters.ramp_frames : default_recovery_frames,
                    .levels = {system_, parameters},
                    .integrator = last_integrator_ = {system_, parameters, last_integrator_},
                    .lost_sensor = parameters.lost_sensor};
  const ActuatorLimits limits(system_, parameters);
  for (std::size_t a = 0; a < limits.low.size(); ++a) {
    const double range = double{limits.high[a]} - limits.low[a];
    settings.visible_steps.push_back(static_cast<float>(visible_share * range));
    settings.swing_steps.push_back(static_cast<float>(swing_share * range));
    settings.longest_walk =
        std::max(settings.longest_walk, static_cast<std::uint64_t>(range / limits.walk_step[a]) + 2);
  }
  latest_settings_.publish(std::move(settings));
}

void Guard::note_shape(std::span<const float> shape) {
  const std::scoped_lock lock(shape_mutex_);
  noted_shape_.assign(shape.begin(), shape.end());
  noted_after_ = commands_;
  has_no_last_ = true;
}

std::vector<float> Guard::shape() const {
  const std::scoped_lock lock(shape_mutex_);
  return commands_ == noted_after_ ? noted_shape_ : last_commands_.newest().at(0);
}

bool Guard::is_walking() const noexcept {
  return HostMemory::load_acquire(words_.walk_version) >
         GuardWord::unpack(HostMemory::load_acquire(words_.guard)).walked_version;
}

Guard::Finding Guard::observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                              std::span<const float> command, float residual) noexcept {
  settings_ = &latest_settings_.read();
  is_closed_ = record.mode == LoopMode::closed;
  if (!is_closed_) saturated_runs_ = {};
  if (!is_closed_ && record.mode != LoopMode::hold) runaway_ = {};
  follow_numbers(record);
  observe_gap(delivery.longest_gap_ns);
  std::uint32_t saturated = 0;
  std::optional<std::size_t> frozen;
  bool restarts_predictor = false;
  if (!command.empty()) {
    count_dark_windows(record, slopes);
    measure_light(record, delivery.fluxes);
    saturated = check_command(record, command, residual);
    frozen = check_sensors(delivery.inputs, slopes, command);
    restarts_predictor = check_predictor(record, delivery, command, residual);
    follow_walk(record, command);
    std::ranges::copy(command, last_command_.begin());
    last_commands_.add(command);
    commands_.store(commands_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }
  check_faults(record, delivery, frozen);
  // Any cut makes the predictor start anew.
  const double least_cut = restarts_predictor || predictor_failure().finding != PredictorMonitor::Finding::none ? 1 : 0;
  const double cut_steps = std::max(std::floor(gain_cut_ * GuardAction::full_cut + 1e-6), least_cut);
  word_.action.bits = static_cast<std::uint8_t>(cut_steps * GuardAction::cut_unit);
  HostMemory::store_release(words_.guard, word_.pack());
  for (std::size_t w = 0; w < losses_.cuts().words.size(); ++w)
    HostMemory::store_release(words_.sensor_cuts.words[w], losses_.cuts().words[w]);
  return {saturated, std::exchange(needs_watchdog_, false)};
}

void Guard::observe_gap(std::int64_t gap_ns) noexcept {
  if (is_closed_ && stall_ns_ > 0 && gap_ns >= stall_ns_)
    trip({.kind = Trip::Kind::stall, .measure = static_cast<double>(gap_ns) / ns_per_s});
}

void Guard::follow_numbers(const FrameRecord& record) noexcept {
  if (next_frame_.value_or(record.frame) != record.frame) is_renumbered_ = needs_watchdog_ = true;
  next_frame_ = record.frame + record.count;
  if (record.verdict.outcome != Outcome::held_parked) return;
  ++parked_frames_;
  needs_watchdog_ = true;
}

void Guard::count_dark_windows(const FrameRecord& record, std::span<const float> slopes) noexcept {
  std::optional<std::size_t> mostly_dark;
  for (std::size_t s = 0; record.verdict.dark_windows > 0 && s < system_.sensors.size(); ++s) {
    if (system_.sensors[s].type != SensorType::shack_hartmann) continue;
    const std::size_t first = system_.first_slope(s);
    const std::size_t windows = system_.sensors[s].subapertures.size();
    if (system_.sensors[s].is_optional && are_lost(slopes.subspan(first, windows))) continue;
    std::size_t dark = 0;
    for (std::size_t i = first; i < first + windows; ++i) {
      if (slopes[i] != 0 || !std::signbit(slopes[i])) continue;
      dark_counts_[i].store(dark_counts_[i].load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      ++dark;
    }
    if (dark > windows / 2) mostly_dark = s;
  }
  track(Fault::mostly_dark, is_closed_ && mostly_dark, record, mostly_dark.value_or(0), lasting_frames);
}

void Guard::measure_light(const FrameRecord& record, std::span<const float> fluxes) noexcept {
  if (is_closed_ && record.closed_frames >= light_frames) {
    if (brightness_.has_brightened(fluxes)) frames_to_measure_ = light_frames;
    if (frames_to_measure_ == 0) return;
    fluxes_.add(fluxes);
    if (--frames_to_measure_ == 0) has_brighter_light_ = needs_watchdog_ = true;
    return;
  }
  frames_to_measure_ = 0;
  fluxes_.add(fluxes);
  if (std::exchange(measured_version_, record.version) != record.version) measured_frames_ = 0;
  if (++measured_frames_ == light_frames) fluxes_version_ = record.version;
  if (!is_closed_ || record.closed_frames != light_frames - 1) return;
  brightness_.restart(fluxes);
  has_closing_light_ = needs_watchdog_ = true;
}

std::uint32_t Guard::check_command(const FrameRecord& record, std::span<const float> command, float residual) noexcept {
  const Safety& safety = settings_->safety;
  // The first command, and the first after the supervisor's, has none to have moved from.
  const bool is_first = has_no_last_.load(std::memory_order_relaxed) && has_no_last_.exchange(false);
  saturation_.next_command();
  Trip worst{.kind = Trip::Kind::runaway, .frame = record.frame};
  const std::span<const float> last = is_first ? command : last_command_;
  double worst_share = 0;
  double swinging_share = 0;
  std::uint32_t total = 0;
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const std::uint32_t saturated = saturation_.count(settings_->levels, m, command, last);
    const double share = static_cast<double>(saturated) / system_.mirrors[m].actuators;
    total += saturated;
    // One axis of a tip-tilt mirror clips far more easily than half of a DM.
    const double size = system_.mirrors[m].actuators + 2.0;
    if (saturated / size > worst_share)
      std::tie(worst_share, worst.culprit, worst.saturated) = std::tuple(saturated / size, m, saturated);
    const auto own = [&](std::span<const float> all) {
      return all.subspan(system_.first_actuator(m), system_.mirrors[m].actuators);
    };
    swinging_share = std::max(swinging_share, count_moved(own(last), own(command), own(settings_->swing_steps)) / size);
    saturated_runs_[m] = is_closed_ && share > safety.saturated_share ? saturated_runs_[m] + 1 : 0;
    if (is_lasting(saturated_runs_[m], safety.saturated_frames))
      trip({Trip::Kind::saturated, record.frame, saturated_runs_[m], {}, {}, m, saturated});
  }
  if (!is_closed_) return total;
  worst.frames = runaway_.observe(residual, worst_share, swinging_share);
  worst.measure = runaway_.growth();
  if (is_lasting(worst.frames, safety.runaway_frames) && worst.saturated > 0) trip(worst);
  return total;
}

SensorState Guard::look_at_sensor(std::size_t s, const SensorInputs& inputs, std::span<const float> slopes,
                                  std::span<const float> command) noexcept {
  const Sensor& sensor = system_.sensors[s];
  const bool is_missed = sensor.is_optional && are_lost(slopes.subspan(system_.first_slope(s), sensor.slope_count()));
  if (!sensor.is_slow() || inputs.is_renewed(s) || is_missed) {
    are_frozen_[s] =
        is_lasting(freezes_[s].observe(slopes, command, settings_->visible_steps, is_closed_ && !is_missed),
                   settings_->safety.frozen_frames);
  }
  if (is_missed) return inputs.is_absent(s) ? SensorState::silent : SensorState::dark;
  return are_frozen_[s] ? SensorState::frozen : SensorState::used;
}

std::optional<std::size_t> Guard::check_sensors(const SensorInputs& inputs, std::span<const float> slopes,
                                                std::span<const float> command) noexcept {
  std::optional<std::size_t> frozen_required;
  std::optional<std::size_t> frozen_at_full_rate;
  bool has_full_rate = false;
  for (std::size_t s = 0; s < freezes_.size(); ++s) {
    const Sensor& sensor = system_.sensors[s];
    const SensorState seen = look_at_sensor(s, inputs, slopes, command);
    if (seen == SensorState::frozen && !sensor.is_optional) frozen_required = s;
    if (seen == SensorState::frozen && !sensor.is_slow()) frozen_at_full_rate = s;
    has_full_rate = has_full_rate || (seen == SensorState::used && !sensor.is_slow());
    if (sensor.is_optional && losses_.observe(s, sensor.rate_divisor, seen, is_closed_, settings_->lost_sensor == s))
      needs_watchdog_ = true;
  }
  return frozen_required || has_full_rate ? frozen_required : frozen_at_full_rate;
}

bool Guard::check_predictor(const FrameRecord& record, const Delivery& delivery, std::span<const float> command,
                            float residual) noexcept {
  const auto finding =
      predictor_.observe(settings_->integrator, record, delivery.residuals, residual, last_command_, command);
  if (finding > PredictorMonitor::Finding::jump) {
    predictor_failure_ = PredictorFailure{static_cast<std::uint32_t>(record.version), finding};
    needs_watchdog_ = true;
  }
  return finding != PredictorMonitor::Finding::none;
}

// A loop that is closed again, or a disturbance, may keep the mirrors moving; so no walk is longer than their range.
void Guard::follow_walk(const FrameRecord& record, std::span<const float> command) noexcept {
  const std::uint64_t version = HostMemory::load_acquire(words_.walk_version);
  if (std::exchange(walk_version_, version) != version) walked_frames_ = 0;
  if (!record.guard.has(GuardAction::walks) || record.version < version) return;
  const bool has_arrived =
      ++walked_frames_ > 1 && count_moved(last_command_, command, settings_->levels.actuators.walk_step) == 0;
  if (has_arrived || walked_frames_ >= settings_->longest_walk) word_.walked_version = version;
}

void Guard::check_faults(const FrameRecord& record, const Delivery& delivery,
                         std::optional<std::size_t> frozen) noexcept {
  const Verdict& verdict = record.verdict;
  const bool is_sent = verdict.outcome == Outcome::sent;
  const bool is_dark = verdict.outcome == Outcome::held_dark;
  const bool is_refused = delivery.refusing_mirror.has_value();
  if (is_sent) {
    track(Fault::frozen, frozen.has_value(), record, frozen.value_or(0), 1);
    track(Fault::refused, is_refused, record, delivery.refusing_mirror.value_or(0), 1);
  }
  if (!is_dropped(verdict.outcome) && verdict.outcome != Outcome::held_parked)
    track(Fault::held, !is_sent, record, verdict.sensor, is_dark ? 1 : lasting_frames);

  if (!is_closed_ || frozen) {
    gain_cut_ = is_closed_ ? 1 : 0;
  } else if (is_dark || is_refused || delivery.is_catching_up) {
    gain_cut_ = std::min(gain_cut_ + cut_per_frame, 1.0);
  } else if (is_sent) {
    gain_cut_ = std::max(gain_cut_ - 1.0 / settings_->recovery_frames, 0.0);
  }

  unsent_run_ = is_closed_ && (!is_sent || frozen || is_refused) ? unsent_run_ + record.count : 0;
  if (!is_lasting(unsent_run_, settings_->safety.unsent_frames)) return;
  // The run's last frame may be a dropped one, which says nothing of the cause.
  Fault kind = Fault::held;
  if (frozen || (!is_sent && fault(Fault::frozen).stands)) {
    kind = Fault::frozen;
  } else if (is_sent || fault(Fault::refused).stands) {
    kind = Fault::refused;
  }
  const StandingFault cause = fault(kind);
  trip({Trip::Kind::unsent, record.frame + record.count - 1, unsent_run_, kind,
        cause.stands ? cause.outcome : verdict.outcome, cause.stands ? std::size_t{cause.culprit} : verdict.sensor});
}

void Guard::track(Fault kind, bool is_found, const FrameRecord& record, std::size_t culprit,
                  std::uint32_t frames) noexcept {
  FaultTrack& track = faults_[static_cast<std::size_t>(kind)];
  const StandingFault before = track.state.load(std::memory_order_relaxed);
  if (!is_found) {
    track.run = 0;
    if (!before.stands || ++track.good_frames < clearing_frames) return;
    track.state = StandingFault{};
    needs_watchdog_ = true;
    return;
  }
  track.good_frames = 0;
  if (track.run++ == 0 && !before.stands) track.first_frame = record.frame;
  if (track.run < frames) return;
  track.state = StandingFault{track.first_frame, true, record.verdict.outcome, static_cast<std::uint16_t>(culprit)};
  needs_watchdog_ = needs_watchdog_ || !before.stands;
}

void Guard::trip(const Trip& cause) noexcept {
  if (has_tripped_.load(std::memory_order_acquire)) return;
  cause_ = cause;
  has_tripped_.store(true, std::memory_order_release);
  needs_watchdog_ = true;
}

std::optional<std::string> Guard::take_trip() {
  if (!has_tripped_.load(std::memory_order_acquire)) return std::nullopt;
  const Trip cause = cause_;
  has_tripped_.store(false, std::memory_order_release);
  return describe(cause);
}

std::string Guard::describe(const Trip& cause) const {
  const std::string span = fmt::format("{} frames, up to frame {}", cause.frames, cause.frame);
  if (cause.kind == Trip::Kind::stall) return fmt::format("the controller stood still for {:.3g} s", cause.measure);
  if (cause.kind == Trip::Kind::unsent) {
    if (cause.fault == Fault::frozen)
      return fmt::format("sensor \"{}\" was frozen for {}", system_.sensors[cause.culprit].name, span);
    if (cause.fault == Fault::refused)
      return fmt::format("mirror \"{}\" refused the commands of {}", system_.mirrors[cause.culprit].name, span);
    return fmt::format("{} frames in a row were held or dropped, up to frame {} ({}){}", cause.frames, cause.frame,
                       outcome_names.at(static_cast<std::size_t>(cause.outcome)),
                       cause.outcome == Outcome::held_dark ? ": the light is gone" : "");
  }
  const Mirror& mirror = system_.mirrors[cause.culprit];
  const std::string saturation = fmt::format("mirror \"{}\" was saturated for {} ({} of {} actuators at a limit)",
                                             mirror.name, span, cause.saturated, mirror.actuators);
  const char* cure = "check the matrix's sign, the gain and the registration";
  if (cause.kind == Trip::Kind::saturated) return fmt::format("{}; {}", saturation, cure);
  return fmt::format("the loop ran away: the residual is {:.2g} times the open loop's, and {}; {}", cause.measure,
                     saturation, cure);
}

}  // namespace tau0
