// How a frame ended, and why. Real-time, on the CPU or the GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "rtc/model/kinds.hpp"

namespace tau0 {

enum class Outcome : std::uint8_t {
  sent,
  held_incomplete,  ///< Part of a sensor's frame never came.
  held_missing,     ///< One sensor's frame never came, but another's did.
  held_dark,
  held_non_finite,
  held_parked,      ///< It came whole while the supervisor had the mirrors.
  dropped_absent,   ///< Nothing of it came.
  dropped_skipped,  ///< The engine was behind and took a newer one.
  dropped_lapped,   ///< The camera overwrote it before the engine had read it.
  held_plugin,      ///< A plug-in failed, or missed its deadline.
};

constexpr std::array<std::string_view, 10> outcome_names{"sent",   "incomplete", "missing", "dark",   "non_finite",
                                                         "parked", "absent",     "skipped", "lapped", "plugin"};

constexpr bool is_dropped(Outcome outcome) noexcept {
  return outcome >= Outcome::dropped_absent && outcome <= Outcome::dropped_lapped;
}

constexpr std::uint8_t no_sensor = UINT8_MAX;

struct Verdict {
  Outcome outcome = Outcome::sent;
  std::uint8_t sensor = no_sensor;  ///< The sensor at fault, where there is one.
  bool late = false;                ///< The frame was lost to the controller's own delay.
  std::uint32_t dark_windows = 0;
};

/// What the guards do to a frame. Telemetry's flags and a recording have these very bits, and a replay repeats them.
struct GuardAction {
  static constexpr std::uint8_t walks = 8;   ///< No actuator moves by more than its walk's step.
  static constexpr std::uint8_t mutes = 16;  ///< The disturbance does not play.
  static constexpr std::uint8_t cut_unit = 32;
  static constexpr std::uint8_t full_cut = 7;  ///< Of the gain, in these units.
  static constexpr std::uint8_t all_bits = walks | mutes | full_cut * cut_unit;

  std::uint8_t bits = 0;

  [[nodiscard]] constexpr bool has(std::uint8_t flag) const noexcept { return (bits & flag) != 0; }
  [[nodiscard]] constexpr float gain_share() const noexcept {
    const int left = full_cut - bits / cut_unit;
    return static_cast<float>(left) / full_cut;
  }
};

struct FrameRecord {
  std::uint32_t frame = 0;
  std::uint32_t count = 1;  ///< Above 1 only for a run of dropped frames.
  Verdict verdict;
  std::uint64_t version = 0;        ///< Of the parameter set.
  std::int64_t first_pixel_ns = 0;  ///< Over all sensors; set for frames that came whole.
  std::int64_t last_pixel_ns = 0;
  std::uint32_t closed_frames = 0;  ///< Commands sent since the loop was closed: this one's place on the ramp.
  LoopMode mode = LoopMode::open;
  GuardAction guard;
  std::uint16_t predicted_frames = 0;  ///< As in `PredictorFade`; 0 without a predictor.

  /// nvcc makes an assignment of the whole a store for each byte, and they would cross PCIe before the doorbell.
  constexpr void copy_to(FrameRecord& other) const noexcept {
    other.frame = frame;
    other.count = count;
    other.verdict.outcome = verdict.outcome;
    other.verdict.sensor = verdict.sensor;
    other.verdict.late = verdict.late;
    other.verdict.dark_windows = verdict.dark_windows;
    other.version = version;
    other.first_pixel_ns = first_pixel_ns;
    other.last_pixel_ns = last_pixel_ns;
    other.closed_frames = closed_frames;
    other.predicted_frames = predicted_frames;
    other.mode = mode;
    other.guard.bits = guard.bits;
  }
};

}  // namespace tau0
