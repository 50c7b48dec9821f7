#include "rtc/model/packed/predictor_bank.hpp"

#include "rtc/model/packed/packing.hpp"

namespace tau0 {

PredictorLayout lay_out_predictor(const BandPlan& plan, PredictorSize size) noexcept {
  const std::size_t stride = plan.tables.stride;
  PredictorLayout at{.source_count = size.sources, .state_count = size.states};
  at.states = plan.outputs * plan.actuator_law().tables.stride;
  at.start = at.states + size.states * (stride + round_up(size.states, panel_rows));
  at.weights = at.start + size.states * stride;
  at.sources = at.weights + std::size_t{plan.outputs} * size.sources * predictor_depth;
  at.size = at.sources + std::size_t{plan.outputs} * size.sources;
  return at;
}

std::size_t predictor_room(const System& system, const BandPlan& plan) noexcept {
  constexpr std::size_t most_unasked_floats = 100'000'000;  // That does for 7,500 actuators.
  const std::size_t floats = lay_out_predictor(plan, {max_predictor_sources, max_predictor_states}).size;
  return system.allows_predictor || floats <= most_unasked_floats ? floats : 0;
}

void pack_predictor(const System& system, const BandPlan& plan, const Predictor& predictor, std::span<float> block) {
  const PredictorLayout at = lay_out_predictor(plan, size_of(system, predictor));
  const std::size_t outputs = plan.outputs;
  const std::size_t stride = plan.tables.stride;
  std::ranges::fill(block.first(at.weights), 0.0F);
  pad_rows(*predictor.product, system.actuator_count(), block.first(at.states));
  for (std::size_t j = 0; j < at.state_count; ++j) {
    const float* from = &(*predictor.states)[j * (outputs + at.state_count)];
    float* to = &block[at.states + j * (stride + round_up(at.state_count, panel_rows))];
    std::copy_n(from, outputs, to);
    std::copy_n(from + outputs, at.state_count, to + stride);
  }
  if (at.state_count > 0) pad_rows(*predictor.start, outputs, block.subspan(at.start, at.weights - at.start));
  std::ranges::copy(*predictor.weights, &block[at.weights]);
  std::ranges::transform(*predictor.sources, &block[at.sources], [&](float source) {
    return source < static_cast<float>(outputs) ? source : source + static_cast<float>(stride - outputs);
  });
}

}  // namespace tau0
