// The errors in an LGS's wavefront that are its own, and that a science target does not share.
#pragma once

#include "sim/optics/pupil.hpp"

namespace tau0::sim {

/// The false tilt from the turbulence on the beam's way up. It is Gaussian, and follows from the key and the time.
void add_uplink_jitter(const SensorOptics& sensor, std::uint64_t key, double time_s, const Pupil& pupil,
                       std::span<float> path_nm);
/// The false focus from the sodium layer's drift; and, from a side launch, the tilt that goes with it.
void add_sodium_drift(const SensorOptics& sensor, const SodiumLayer& sodium, double time_s, const Pupil& pupil,
                      std::span<float> path_nm);

}  // namespace tau0::sim
