#include "rtc/formats/recording/verifier.hpp"

#include <fmt/format.h>

#include <bitset>
#include <cmath>
#include <utility>

#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/formats/recording/replay_state.hpp"
#include "rtc/realtime/loop/lock_step.hpp"
#include "rtc/realtime/monitoring/loss_monitor.hpp"

namespace tau0::recording {
namespace {

constexpr const char* bad_checksum = "its pixels do not match their checksum";

std::string first_difference(const char* name, std::span<const float> recorded, std::span<const float> replayed) {
  for (std::size_t i = 0; i < recorded.size(); ++i) {
    if (recorded[i] != replayed[i])  // They are finite, and the sign of a zero only marks a dark window.
      return fmt::format("{} {} was recorded as {}, but replays as {}", name, i, recorded[i], replayed[i]);
  }
  return {};
}

std::string compare(const RecordedFrame& frame, const LockStep::Result& result) {
  const auto name = [](Outcome outcome) { return outcome_names.at(static_cast<std::size_t>(outcome)); };
  std::string text;
  if (result.verdict.outcome != frame.head.outcome) {
    text =
        fmt::format("it was recorded as {}, but replays as {}", name(frame.head.outcome), name(result.verdict.outcome));
  } else if (frame.head.outcome == Outcome::sent) {
    text = first_difference("the command of actuator", frame.command, result.command);
    if (text.empty()) text = first_difference("slope", frame.slopes, result.slopes);
    const std::span coefficients(result.coefficients);
    if (text.empty()) text = first_difference("the residual of mode", frame.modal_residual, coefficients);
    if (text.empty())
      text =
          first_difference("the command of mode", frame.modal_command, coefficients.last(frame.modal_command.size()));
  }
  if (frame.are_pixels_intact) return text;
  return bad_checksum + (text.empty() ? "" : ", and " + text);
}

class Verifier {
 public:
  Verifier(const std::filesystem::path& folder, const Description& description, const EngineMaker& make_engine)
      : system_(description.system),
        changes_(folder, system_),
        frames_(folder, system_),
        is_dump_(!description.fault.empty()),
        first_serial_(description.first_serial) {
    system_.frame_timeout = lock_step_timeout;
    system_.max_disturbance_rows = changes_.max_disturbance_rows();
    system_.allows_polc = changes_.has_array("PRODUCT");
    system_.allows_predictor = changes_.has_array("PRED_WEIGHTS");
    engine_ = make_engine(system_);
  }

  Verification run() {
    for (const RecordedFrame* frame = frames_.next(); frame != nullptr; frame = frames_.next()) {
      const EntryHead& head = frame->head;
      const bool is_first = !next_serial_;
      if (const std::uint64_t due = next_serial_.value_or(is_dump_ ? head.serial : first_serial_); head.serial != due) {
        leave_unchecked(head.serial - due, head, "the rows before it were not recorded");
        state_.forget();
      }
      advance_to(head, is_first && head.serial == 0);
      next_serial_ = head.serial + 1;
      visit(*frame);
      if (head.outcome != Outcome::sent) miss(head);
      if (frame->has_pixels && !frame->are_pixels_intact && result_.difference.empty())
        note_difference(head, bad_checksum);
      if (!result_.difference.empty()) break;
    }
    return result_;
  }

 private:
  void advance_to(const EntryHead& head, bool is_start) {
    for (; next_change_ < changes_.count() && changes_.version(next_change_) <= head.version; ++next_change_) {
      const std::uint64_t before = change_.version;
      const SharedArray basis = change_.parameters ? change_.parameters->modal.basis : nullptr;
      change_ = changes_.read(next_change_);
      if (change_.version != before + 1) state_.forget();
      if (is_start && change_.version == 1) state_.start(*change_.parameters);
      // After a gap, the set may have been taken up long ago.
      if (is_start || next_serial_ == head.serial)
        state_.follow(*change_.parameters, basis && basis != change_.parameters->modal.basis);
      is_engine_current_ = false;
    }
  }

  void visit(const RecordedFrame& frame) {
    const EntryHead& head = frame.head;
    const bool is_sent = head.outcome == Outcome::sent;
    // It may have been dark by the light that the loop closed on, and has no command to check.
    if (head.outcome == Outcome::held_dark && frame.has_pixels) ++result_.held;
    if (!is_sent && head.outcome != Outcome::held_non_finite) return;
    if (head.version != change_.version) {
      if (is_sent) leave_unchecked(1, head, "its parameters were not recorded");
      return state_.forget();
    }
    const Parameters& set = *change_.parameters;
    if (frame.has_pixels && is_sent && state_.awaits_projection()) project(frame);
    const bool is_known = state_.is_known(set, head);
    const bool is_replayed = frame.has_pixels && (is_known || (is_sent && state_.knows_correction(set)));
    if (is_replayed && is_known) {
      if (const std::string text = compare(frame, replay(frame)); !text.empty()) return note_difference(head, text);
      ++(is_sent ? result_.commands : result_.held);
    } else if (is_sent) {
      if (is_replayed) replay(frame);  // So that the engine's filter learns its past inputs.
      skip(frame, is_known);
    }
    has_known_ = has_known_ || is_known;
    if (is_sent) state_.follow(set, frame, is_replayed);
    has_seen_command_ = has_seen_command_ || is_sent;
  }

  /// The engine does not see such a frame, but the predictor counts it.
  void miss(const EntryHead& head) {
    state_.miss(head.count);
    if (change_.parameters && change_.parameters->predictor.is_on()) is_engine_current_ = false;
  }

  void skip(const RecordedFrame& frame, bool is_known) {
    is_engine_current_ = false;
    // If it began while the loop ran, its first commands are where the replay starts from.
    if (has_known_ || is_known || state_.is_endless(*change_.parameters) || (!frame.has_pixels && has_seen_command_)) {
      leave_unchecked(1, frame.head,
                      frame.has_pixels ? "the state before it is not known" : "its pixels were not recorded");
    } else {
      ++result_.leading;
    }
  }

  /// A frame on hold shows the modes' state, and changes nothing.
  void project(const RecordedFrame& frame) {
    is_engine_current_ = false;
    state_.take_projection(std::span(replay(frame, LoopMode::hold).coefficients).last(system_.modes));
    is_engine_current_ = false;
  }

  /// The engine numbers its frames itself, so a disturbance is moved to match.
  const LockStep::Result& replay(const RecordedFrame& frame, std::optional<LoopMode> mode = {}) {
    const std::uint32_t shift = frame.head.frame - (loop_ ? loop_->next_number() : 0);
    const bool has_same_floors = take_floors(frame);
    const bool has_same_losses = take_losses(frame);
    if (!is_engine_current_ || !has_same_floors || !has_same_losses ||
        (shift != shift_ && change_.parameters->disturbance.sequence)) {
      Parameters set = *change_.parameters;
      set.mode = mode.value_or(set.mode);
      set.disturbance.first_frame -= shift;
      for (std::size_t s = 0; s < floors_.size(); ++s) {
        set.sensors[s].floors = floors_[s];
        if (lost_[s]) set.sensors[s].least_light = FLT_MAX;
      }
      set.resumption = state_.at(frame.head);
      engine_->stage(set);
      if (!loop_) loop_.emplace(system_, *engine_, set.resumption->command);
      shift_ = shift;
      is_engine_current_ = true;
    }
    const auto pixels_of = [&](std::size_t sensor) {
      return is_fed(frame, sensor) ? std::span(frame.pixels[sensor]) : std::span<const std::byte>();
    };
    return loop_->step(pixels_of, frame.head.guard(), frame.inputs.cuts);
  }

  /// A slow sensor's frame goes in once, as it did in the loop, and again only where the replay has missed that.
  bool is_fed(const RecordedFrame& frame, std::size_t sensor) {
    if (!system_.sensors[sensor].is_slow()) return true;
    auto& [serial, pixels] = slow_frames_[sensor];
    const bool is_next = !pixels.empty() && frame.head.serial != serial;
    const bool is_new = (frame.inputs.is_renewed(sensor) && is_next) || frame.pixels[sensor] != pixels;
    serial = frame.head.serial;
    if (is_new) pixels = frame.pixels[sensor];
    return is_new;
  }

  /// Keeps out the sensors that the frame marks as lost, be they silent or only fainter than a limit that is not
  /// recorded. False if they have changed.
  bool take_losses(const RecordedFrame& frame) {
    const std::bitset before = lost_;
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      const Sensor& sensor = system_.sensors[s];
      lost_[s] =
          sensor.is_optional && are_lost(std::span(frame.slopes).subspan(system_.first_slope(s), sensor.slope_count()));
    }
    return lost_ == before;
  }

  /// Keeps those windows dark that the frame marks so, where no `min_flux` explains it. False if they have changed.
  bool take_floors(const RecordedFrame& frame) {
    bool are_same = true;
    floors_.resize(system_.sensors.size());
    for (std::size_t s = 0; s < floors_.size(); ++s) {
      if (system_.sensors[s].type != SensorType::shack_hartmann) continue;
      floors_[s].resize(system_.sensors[s].subapertures.size());
      const bool has_floors = change_.parameters->sensors[s].min_flux == 0;
      const float* slope = &frame.slopes[system_.first_slope(s)];
      for (float& floor : floors_[s]) {
        const float wanted = has_floors && *slope == 0 && std::signbit(*slope) ? FLT_MAX : 0;
        are_same = std::exchange(floor, wanted) == wanted && are_same;
        ++slope;
      }
    }
    return are_same;
  }

  void note_difference(const EntryHead& head, const std::string& text) {
    result_.difference = fmt::format("frame {} differs (version {}): {}", head.frame, head.version, text);
  }

  void leave_unchecked(std::uint64_t count, const EntryHead& head, const char* why) {
    if (result_.unchecked == 0) result_.first_unchecked = fmt::format("frame {}: {}", head.frame, why);
    result_.unchecked += count;
    is_engine_current_ = false;
  }

  System system_;
  ChangeReader changes_;
  FrameReader frames_;
  bool is_dump_;
  std::uint64_t first_serial_;
  std::unique_ptr<Engine> engine_;
  std::optional<LockStep> loop_;
  Change change_;
  std::size_t next_change_ = 0;
  std::optional<std::uint64_t> next_serial_;
  ReplayState state_{system_};
  std::vector<std::vector<float>> floors_;
  std::bitset<max_sensors> lost_;
  /// Of each slow sensor: the last row that was replayed, and the pixels that the engine has.
  std::array<std::pair<std::uint64_t, std::vector<std::byte>>, max_sensors> slow_frames_;
  bool is_engine_current_ = false;  ///< The engine has the current set, and the state.
  bool has_seen_command_ = false;
  bool has_known_ = false;  ///< All that some frame needed was known.
  std::uint32_t shift_ = 0;
  Verification result_;
};

}  // namespace

Verification verify(const std::filesystem::path& folder, const Description& description,
                    const EngineMaker& make_engine) {
  return Verifier(folder, description, make_engine).run();
}

}  // namespace tau0::recording
