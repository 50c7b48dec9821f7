// How long a calibration waits for sensors that are slower than the loop, and how it tells that one is lost.
#pragma once

#include <span>

#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

/// The most loop frames from a change to the first of a sensor's frames that was exposed wholly after it, beyond those
/// that a sensor at the full rate takes.
std::size_t exposure_lag(const RemoteLoop& loop, const Sensor& sensor);
/// That of the slowest sensor that is poked for.
std::size_t poke_lag(const RemoteLoop& loop);

/// All but the truth sensors, which may take seconds for a frame. Their response comes from the model.
std::vector<std::size_t> poked_sensors(const System& system);

/// How many of its own frames a sensor gives when `frames` are asked for. A very slow one gives fewer, down to `least`.
std::size_t own_frames(const Sensor& sensor, std::size_t frames, std::size_t least);

/// Whether a frame's slopes of all sensors have nothing from this one.
bool is_lost(const System& system, std::size_t sensor, std::span<const float> slopes);

}  // namespace tau0::calibration
