// Removes the noise far from each actuator's influence from a zonal interaction matrix. That noise would keep the
// reconstructor from compressing, and hide the weak modes. What cannot be told to be noise stays.
#pragma once

#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {

/// Nothing if the matrix is better left as it is. `stated_noise` is the rms error of an entry, if that is known.
std::optional<Denoised> denoise(const Interaction& interaction, const InteractionStats& stats,
                                std::optional<double> stated_noise);

}  // namespace tau0::reconstruction
