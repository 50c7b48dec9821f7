// What a run of the simulator is given, and what it gives back.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rtc/base/histogram.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::sim {

struct Links {
  std::vector<std::unique_ptr<CameraLink>> cameras;
  std::vector<std::unique_ptr<MirrorLink>> mirrors;  ///< Null for a mirror that has no sink.
  std::string ack_socket;                            ///< From `ack_socket_name`, for lock-step.
};

struct Pacing {
  std::uint64_t frames = UINT64_MAX;
  double readout_us = 0;
  bool is_dedicated = false;    ///< Whether it may keep its core while it waits.
  bool is_lock_step = false;    ///< The end of each whole frame is awaited before the next frame.
  bool has_optics = false;      ///< The frames come from simulated optics, which need lock-step.
  bool keeps_commands = false;  ///< For the summary.
  std::function<bool()> must_stop;
  std::function<void()> on_waiting;  ///< Called once if no controller is there yet.
  std::function<void(const std::string&)> on_warning;
};

struct Summary {
  std::uint64_t frames = 0;
  std::uint64_t late_frames = 0;        ///< Begun over a tenth of a period after their time.
  std::uint64_t incomplete_frames = 0;  ///< Some sensor's pixels were lost on the way.
  double rate_hz = 0;
  double transfer_us = 0;  ///< The longest that a frame occupies its link.
  /// To the last mirror's command; so a sample for each frame that was answered in full.
  Histogram from_first_pixel;
  Histogram from_last_pixel;
  std::vector<float> commands;  ///< A row for each frame, with NaN where a mirror got none.
};

}  // namespace tau0::sim
