#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {
namespace {

Values times(std::span<const float> matrix, const Values& vector) {
  Values result(matrix.size() / vector.size());
  for (std::size_t i = 0; i < matrix.size(); ++i) result[i / vector.size()] += matrix[i] * vector[i % vector.size()];
  return result;
}

}  // namespace

Values seen_of_mirrors(const System& system, const Parameters& parameters, const History& history) {
  const Predictor& predictor = parameters.predictor;
  Values seen =
      reconstruct_modes(parameters, slopes_of_mirrors(system, *predictor.interaction, predictor.delay_frames, history));
  if (system.modes == 0) remove_piston(system, seen);
  return seen;
}

Values open_loop_signal(const Parameters& parameters, Values seen, const Values& residual) {
  const std::vector<float>& optical_gain = parameters.modal.optical_gain;
  for (std::size_t i = 0; i < seen.size(); ++i) seen[i] -= residual[i] / (optical_gain.empty() ? 1 : optical_gain[i]);
  return seen;
}

void PredictorPast::advance(const Predictor& predictor, const Values& signal, bool is_start) {
  Values newest = signal;
  if (predictor.states) {
    Values inputs = is_start ? signal : signals.front();
    std::ranges::copy(signal, inputs.begin());
    std::ranges::copy(times(is_start ? *predictor.start : *predictor.states, inputs), std::back_inserter(newest));
  }
  if (is_start) signals.assign(predictor_depth, newest);
  signals.insert(signals.begin(), std::move(newest));
  signals.pop_back();
}

void PredictorPast::blend(const Predictor& predictor, const Values& signal, const Values& shares, Values& state) const {
  const std::size_t sources = predictor.sources->size() / state.size();
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (shares[i] == 0) continue;
    double prediction = (*predictor.newest)[i] * signal[i];
    for (std::size_t j = i * sources; j < (i + 1) * sources; ++j) {
      const auto source = static_cast<std::size_t>((*predictor.sources)[j]);
      for (std::size_t k = 0; k < predictor_depth; ++k)
        prediction += (*predictor.weights)[j * predictor_depth + k] * signals[k][source];
    }
    state[i] += shares[i] * (prediction - state[i]);
  }
}

}  // namespace tau0::reference
