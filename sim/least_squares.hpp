// The regularised least-squares reconstructor of a small preset.
#pragma once

#include <span>
#include <vector>

namespace tau0::sim {

/// (DᵀD + α·I)⁻¹·Dᵀ, actuators × slopes, for an interaction matrix D of slopes × actuators. α is `damping` times the
/// mean of DᵀD's diagonal.
std::vector<float> damped_inverse(std::span<const float> interaction, std::size_t actuators, double damping);

}  // namespace tau0::sim
