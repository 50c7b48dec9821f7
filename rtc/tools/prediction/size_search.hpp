// Chooses a fit's sources, frames and regularisation, by what each gains on frames that it has not seen.
#pragma once

#include <functional>

#include "rtc/tools/prediction/least_squares.hpp"

namespace tau0::prediction {

constexpr double most_regularisation = 1e3;

/// Over the integrator, in any unit.
using GainOf = std::function<double(const FitSize&)>;

FitSize best_size(std::size_t outputs, bool may_have_all_sources, std::size_t most_frames, const GainOf& gain_of);

}  // namespace tau0::prediction
