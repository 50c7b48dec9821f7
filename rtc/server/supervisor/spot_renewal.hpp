// The slow loop that renews a matched filter's spot. It reads whole frames from the sensor's frame ring itself, so the
// real-time thread copies nothing for it.
#pragma once

#include <memory>

#include "rtc/realtime/rings/sensor_track.hpp"
#include "rtc/server/supervisor/slow_loop.hpp"

namespace tau0 {

/// The system and the ring's memory must outlive it.
std::unique_ptr<SlowLoop> make_spot_renewal(const System& system, std::size_t sensor, const FrameRing& ring);

/// Throws InputError if the set renews a spot from pixels that this process cannot read.
void require_spot_pixels(std::span<const SensorPort> ports, const Parameters& set);

}  // namespace tau0
