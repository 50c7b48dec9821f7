// Makes the raw frame that a camera with a readout sends for an image.
#pragma once

#include "rtc/model/system.hpp"

namespace tau0::sim {

/// The raw pixels outside the image count the frames, as a header does. A packed pixel saturates.
void make_raw_frame(const Sensor& sensor, std::span<const std::byte> image, std::uint32_t frame,
                    std::vector<std::byte>& raw);

}  // namespace tau0::sim
