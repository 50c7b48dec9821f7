// The statistics of each sensor's raw pixels over some frames.
#pragma once

#include <vector>

#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

/// A value for each pixel, in the camera's counts.
struct Exposure {
  std::size_t frames = 0;
  std::vector<float> mean;
  std::vector<float> deviation;  ///< From frame to frame.
  std::vector<float> highest;
  std::vector<std::uint32_t> times_highest;
  std::vector<float> stack;  ///< All frames, one after the other, if they were asked for.
};

/// One for each sensor. The first few frames are skipped, since a shutter or a mirror may still be moving.
std::vector<Exposure> expose(RemoteLoop& loop, std::size_t frames, const std::string& task,
                             std::span<const std::size_t> stacked_sensors = {});

}  // namespace tau0::calibration
