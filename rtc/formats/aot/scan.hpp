// The first pass over a recording: which rows an export takes, and what is in them.
#pragma once

#include <filesystem>

#include "rtc/model/system.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::aot {

struct Range {
  std::optional<std::uint32_t> first_frame;  ///< Where this number first comes.
  std::optional<std::uint64_t> frames;       ///< Dropped ones count.
};

/// A frame, as AOT_TIME has it.
struct FrameTime {
  std::uint32_t frame = 0;
  std::int64_t utc_ns = 0;

  [[nodiscard]] double unix_s() const noexcept { return static_cast<double>(utc_ns) / 1e9; }
};

/// A run of frames under one parameter set.
struct Epoch {
  FrameTime start;
  std::uint64_t version = 0;
  LoopMode mode = LoopMode::open;
  std::optional<std::uint32_t> least_closed_frames;  ///< Of its sent frames; nothing if it has none.

  /// Nothing is computed for a parked frame, so its set says nothing about the data.
  [[nodiscard]] bool ends_before(const EntryHead& next) const noexcept {
    return next.version != version && next.mode != LoopMode::parked;
  }
};

struct Scan {
  std::uint64_t skipped_rows = 0;  ///< Those before the range.
  FrameTime last;
  std::vector<Epoch> epochs;  ///< At least one. The first starts with the first frame.
  std::size_t frames = 0;     ///< Sent or held: the length of the time axis.
  std::size_t pictures = 0;
  std::uint64_t held = 0;
  std::uint64_t dropped = 0;
  std::uint64_t lost_rows = 0;
  std::uint64_t saturated = 0;
  std::uint64_t gain_cut = 0;
  std::uint64_t walking = 0;
  std::uint64_t with_dark_windows = 0;
  std::uint64_t refused = 0;     ///< Commands that a sink did not take.
  bool has_frame_reset = false;  ///< The frame numbers wrap or restart.
};

/// Throws InputError unless the range has a frame that was sent or held.
Scan scan_recording(const std::filesystem::path& folder, const System& system, const Range& range);

}  // namespace tau0::aot
