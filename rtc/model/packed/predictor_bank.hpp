// Turns a predictor's large arrays into the one block of floats that the fast engines read. Off the loop.
#pragma once

#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {

PredictorLayout lay_out_predictor(const BandPlan& plan, PredictorSize size) noexcept;
/// The floats that a GPU keeps in each bank for any predictor, since it cannot allocate later; 0 for none.
std::size_t predictor_room(const System& system, const BandPlan& plan) noexcept;
/// The block has the layout's size.
void pack_predictor(const System& system, const BandPlan& plan, const Predictor& predictor, std::span<float> block);

}  // namespace tau0
