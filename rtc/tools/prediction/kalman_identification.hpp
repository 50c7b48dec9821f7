// Identifies the turbulence, the vibration lines and the noise in one mode's PSD.
#pragma once

#include "rtc/tools/prediction/kalman_model.hpp"

namespace tau0::prediction::lqg {

/// The variance of white noise that `identify` adds to the spectrum. No filter of moderate gain could use what it
/// hides.
constexpr double added_noise = 1e-5;

/// Adds resonances one at a time, while they are significant. A sinusoid becomes a resonance of the least width.
Model identify(Spectrum spectrum, std::size_t most_lines);

/// Whether it is narrow and stands out in the spectrum. Any other resonance is part of the turbulence.
bool is_line(const Resonance& resonance, const Spectrum& spectrum);
/// Whether a sinusoid at one frequency has power in a bin at the other.
bool is_near(double frequency, double other, const Spectrum& spectrum);

}  // namespace tau0::prediction::lqg
