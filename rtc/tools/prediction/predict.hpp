// `tau0 optimize` with --predictor or --lqg: learns a law, and proposes it or keeps it in force on a running
// controller.
#pragma once

#include "rtc/tools/prediction/learning.hpp"
#include "rtc/tools/tuning/optimize.hpp"

namespace tau0::prediction {

/// Prints as it goes. Returns false if the one proposal that was tried did not stay in force.
bool predict(tuning::OptimizeOptions options, const LearningOptions& learning);

}  // namespace tau0::prediction
