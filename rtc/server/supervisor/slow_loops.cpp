#include "rtc/server/supervisor/slow_loops.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "rtc/base/ranges.hpp"
#include "rtc/server/supervisor/spot_renewal.hpp"
#include "rtc/server/supervisor/truth_loop.hpp"

namespace tau0 {
namespace {

constexpr std::int64_t slow_loop_pause_ms = 10;
/// For the fast loop to follow a change. A slow sensor needs two of its own frames more, to show that.
constexpr std::uint64_t slow_loop_settling_frames = 20;
constexpr const char* slow_loop_failure = "slow loops";

/// Otherwise nothing answers an update, and an integrator would wind up. A mirror that only tilts or focuses answers
/// none.
bool is_correcting(const System& system, const Parameters& set) {
  const auto is_dm = [](const Mirror& mirror) { return mirror.actuators > 2 && !mirror.offloaded_mirror; };
  const bool has_dm = std::ranges::any_of(system.mirrors, is_dm);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if ((is_dm(system.mirrors[m]) || !has_dm) && !(set.law(m).is_closed && set.law(m).gain > 0)) return false;
  }
  return set.mode == LoopMode::closed && set.gain > 0;
}

/// Whether the mirrors got the command of a closed loop at its full gain.
bool is_fully_corrected(const EntryHead& head, const Parameters& set) {
  return head.outcome == Outcome::sent && head.closed_frames >= set.ramp_frames && head.guard().gain_share() == 1 &&
         !head.guard().has(GuardAction::walks) && (head.flags & EntryHead::has_failed) == 0;
}

}  // namespace

bool has_slow_loops(const Config& config) {
  return std::ranges::any_of(config.system.sensors, &Sensor::is_truth) ||
         std::ranges::any_of(config.parameters.sensors, [](const auto& sensor) { return sensor.spot_frames > 0; });
}

void SlowLoops::Track::restart() {
  if (std::exchange(status.averaged, 0) > 0) loop->clear();
  settled_frames = 0;
}

std::string SlowLoops::Track::alarm_name() const {
  return fmt::format("{} {}", status.kind, status.sensor);
}

SlowLoops::SlowLoops(const Config& config, const Wiring& wiring, const Telemetry* telemetry,
                     ParameterServer& parameter_server, Journal& journal)
    : system_(config.system),
      telemetry_(telemetry),
      parameter_server_(parameter_server),
      journal_(journal),
      least_interval_(config.is_lock_step ? 0 : static_cast<std::uint64_t>(std::ceil(system_.rate_hz))) {
  require_spot_pixels(wiring.ports(), config.parameters);
  const auto add = [&](std::size_t sensor, std::unique_ptr<SlowLoop> loop) {
    status_.push_back({loop->kind(), sensor, loop->frames_needed(config.parameters)});
    tracks_.push_back({std::move(loop), status_.back()});
  };
  for (std::size_t s = 0; telemetry != nullptr && s < system_.sensors.size(); ++s) {
    if (system_.sensors[s].is_truth) add(s, make_truth_loop(system_, s));
    if (system_.sensors[s].centroider == Centroider::matched_filter)
      add(s, make_spot_renewal(system_, s, wiring.ports()[s].ring));
  }
}

void SlowLoops::start() {
  if (tracks_.empty()) return;
  entry_.resize(telemetry_->entries().entry_bytes());
  const std::chrono::milliseconds pause(std::min(slow_loop_pause_ms, telemetry_->safe_pause_ns() / ns_per_ms));
  thread_.start(pause, [this] {
    if (!is_stepped_) step();
  });
}

void SlowLoops::step() {
  const std::scoped_lock lock(stepping_);
  if (tracks_.empty()) return;
  try {
    const LoopState state = parameter_server_.loop_state();
    follow(state.parameters);
    read_frames(state.version);
    if (next_serial_ >= next_update_ && std::ranges::any_of(tracks_, &Track::is_due)) update();
  } catch (const std::exception& error) {
    journal_.raise(slow_loop_failure, std::string("a slow loop's update has failed, and is dropped: ") + error.what());
    std::ranges::for_each(tracks_, &Track::restart);
  }
  const std::scoped_lock status_lock(status_mutex_);
  status_ = mapped(tracks_, &Track::status);
}

std::vector<SlowLoopStatus> SlowLoops::status() const {
  const std::scoped_lock lock(status_mutex_);
  return status_;
}

void SlowLoops::follow(const std::shared_ptr<const Parameters>& set) {
  if (set == set_) return;
  for (Track& track : tracks_) {
    track.status.frames = track.loop->frames_needed(*set);
    const bool is_outdated = track.status.frames == 0 || (set_ && !track.loop->carries_over(*set_, *set));
    if (is_outdated) journal_.clear(track.alarm_name());
    if (is_outdated || !is_correcting(system_, *set)) track.restart();
    if (set->disturbance.sequence) track.settled_frames = 0;
  }
  set_ = set;
}

// Only the frames of the set that is known, since another may have had a disturbance.
void SlowLoops::read_frames(std::uint64_t version) {
  const std::uint64_t end = telemetry_->entries().end();
  const std::uint64_t first = telemetry_->first_kept(std::exchange(next_serial_, end));
  const auto is_on = [](const Track& track) { return track.status.frames > 0; };
  if (!is_correcting(system_, *set_) || set_->disturbance.sequence || std::ranges::none_of(tracks_, is_on)) return;
  for (std::uint64_t serial = first; serial < end; ++serial) {
    SensorInputs inputs;
    if (!telemetry_->read_inputs(serial, inputs) || !telemetry_->entries().read(serial, entry_)) continue;
    const EntryHead head = Telemetry::head_of(entry_);
    if (head.version != version || !is_fully_corrected(head, *set_)) continue;
    for (Track& track : tracks_) {
      if (is_on(track) && inputs.cuts[track.status.sensor] == 0) offer(track, serial + 1 == end);
    }
  }
}

void SlowLoops::offer(Track& track, bool is_newest) {
  const Sensor& sensor = system_.sensors[track.status.sensor];
  if (++track.settled_frames <= slow_loop_settling_frames + std::uint64_t{2} * (sensor.rate_divisor - 1)) return;
  slopes_.resize(sensor.slope_count());
  std::memcpy(slopes_.data(), &telemetry_->slopes_of(entry_)[system_.first_slope(track.status.sensor) * sizeof(float)],
              slopes_.size() * sizeof(float));
  const auto is_dark = [](float slope) { return slope == 0 && std::signbit(slope); };
  if (!std::ranges::all_of(slopes_, is_dark) && track.loop->add(*set_, slopes_, is_newest)) ++track.status.averaged;
}

// All that takes long comes before the parameter server is asked. It may have another set by then.
void SlowLoops::update() {
  const std::shared_ptr<const Parameters> former = set_;
  std::vector<std::pair<Track*, SlowUpdate>> updates;
  for (Track& track : tracks_) {
    if (track.is_due()) updates.emplace_back(&track, track.loop->work_out(*former));
  }
  next_update_ = telemetry_->entries().end() + least_interval_;
  const std::optional<LoopState> state =
      parameter_server_.adjust([&](const std::shared_ptr<const Parameters>& standing, Parameters& next) {
        follow(standing);
        std::vector<std::string> changes;
        for (auto& [track, update] : updates) {
          // One that an operator has outdated begins anew. One that another loop has is worked out again.
          if (!track->is_due() || !track->loop->carries_over(*former, next)) {
            track = nullptr;
            continue;
          }
          for (SlowUpdate::Array& array : update.arrays)
            next.sensors[array.sensor].*array.member = std::move(array.values);
          if (!update.arrays.empty())
            changes.push_back(fmt::format("{} of sensors[{}]", track->status.kind, track->status.sensor));
        }
        return changes.empty() ? "" : fmt::format("slow loops: {}", fmt::join(changes, ", "));
      });
  if (!state) return;
  set_ = state->parameters;
  journal_.clear(slow_loop_failure);
  for (const auto& [track, update] : updates) {
    if (track == nullptr) continue;
    track->restart();
    if (update.alarm) journal_.set_alarm(track->alarm_name(), *update.alarm);
    if (update.arrays.empty()) continue;
    ++track->status.updates;
    track->status.utc_ns = utc_ns();
    track->status.version = state->version;
  }
}

}  // namespace tau0
