// What follows from a set's predictor, or from a plug-in in the filter's place: the outputs that it takes over from the
// integrator, and whether it is sound. docs/prediction.md has the law. Off the loop.
#pragma once

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// The sizes of a predictor's arrays.
struct PredictorSize {
  std::uint32_t sources = 0;  ///< Of each output.
  std::uint32_t states = 0;
};
/// For arrays of so many values: the nearest sizes that are allowed.
PredictorSize predictor_size(std::size_t outputs, std::size_t sources, std::size_t states) noexcept;
PredictorSize size_of(const System& system, const Predictor& predictor) noexcept;

/// Whether something stands in for the integrator while the loop is closed.
bool replaces_filter(const System& system, const Parameters& parameters) noexcept;
/// 1 for each output that it then has, and 0 for the others.
std::vector<float> replaced_outputs(const System& system, const Parameters& parameters);

/// What each output's R·s is multiplied by, beside minus the loop's gain, once any predictor has faded in.
std::vector<float> newest_gains(const System& system, const Parameters& parameters);

/// Whether both are on, and equal in their values. Otherwise the second starts without a past.
bool continues_prediction(const Predictor& before, const Predictor& next) noexcept;

/// Throws InputError unless the predictor's arrays fit each other, and nothing else wants the filter's place.
void check_replacement(const System& system, const Parameters& parameters);

}  // namespace tau0
