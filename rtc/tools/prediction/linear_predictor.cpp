#include "rtc/tools/prediction/linear_predictor.hpp"

#include <array>
#include <cmath>
#include <deque>
#include <random>

#include "rtc/base/wide_vectors.hpp"

namespace tau0::prediction {
namespace {

using Past = std::array<float, predictor_depth>;

TAU0_WIDE_VECTORS void predict_frame(const LinearPredictor& predictor, std::span<const float> signals,
                                     std::vector<Past>& pasts, float* wanted) {
  const float* weights = predictor.weights.data();
  const std::uint32_t* source = predictor.sources.data();
  for (std::size_t a = 0; a < predictor.newest.size(); ++a) {
    Past sums{};
    for (std::size_t j = 0; j < predictor.source_count; ++j, weights += predictor_depth) {
      const Past& past = pasts[*source++];
      for (std::size_t k = 0; k < predictor_depth; ++k) sums[k] += weights[k] * past[k];
    }
    wanted[a] = std::accumulate(sums.begin(), sums.end(), predictor.newest[a] * signals[a]);
  }
  for (std::size_t c = 0; c < pasts.size(); ++c) {
    std::shift_right(pasts[c].begin(), pasts[c].end(), 1);
    pasts[c][0] = signals[c];
  }
}

}  // namespace

void StateFilter::advance(std::span<const double> input, std::vector<double>& state) const {
  const std::vector<double> last = state;
  for (std::size_t j = 0; j < state.size(); ++j) state[j] = input[j] + algebra::dot(transition.row(j), last);
}

Series StateFilter::with_states(const Series& signal) const {
  constexpr int steady_frames = 4000;
  if (gain.empty()) return signal;
  const algebra::Dense inputs = signal.times(gain);
  std::vector<double> state(gain.rows);
  for (int frame = 0; frame < steady_frames; ++frame) advance(inputs.row(0), state);
  Series result{signal.width + visible};
  result.values.reserve(signal.frames() * result.width);
  for (std::size_t frame = 0; frame < signal.frames(); ++frame) {
    advance(inputs.row(frame), state);
    result.values.insert(result.values.end(), signal.rows(frame).begin(), signal.rows(frame).end());
    result.values.insert(result.values.end(), state.begin(), state.begin() + static_cast<std::ptrdiff_t>(visible));
  }
  return result;
}

// A dense product for each lag is faster than the few sources one by one.
Series LinearPredictor::run(const Series& signals) const {
  const std::size_t outputs = newest.size();
  Series wanted{outputs, std::vector<float>(signals.frames() * outputs)};
  for (std::size_t n = 0; n < signals.frames(); ++n)
    std::ranges::transform(newest, signals.rows(n), &wanted.values[n * outputs], std::multiplies());
  for (std::size_t k = 0; k < predictor_depth; ++k) {
    std::vector<float> matrix(signals.width * outputs);
    for (std::size_t i = 0; i < sources.size(); ++i)
      matrix[sources[i] * outputs + i / source_count] += weights[i * predictor_depth + k];
    if (std::ranges::all_of(matrix, [](float weight) { return weight == 0; })) continue;
    algebra::add_product(std::span(wanted.values).subspan((k + 1) * outputs),
                         {signals.rows(0, signals.frames() - k - 1), signals.width}, {matrix, outputs});
  }
  return wanted;
}

// The signal then has (1 − gain) times what the delayed state causes, and a kick to that loop must die away.
bool LinearPredictor::is_stable(const StateFilter& states, const algebra::Dense& coupling, double delay_frames,
                                double sensor_gain) const {
  constexpr std::size_t frames = 600;
  const std::size_t outputs = newest.size();
  const std::vector<float> couplings(coupling.values.begin(), coupling.values.end());
  std::deque past_states(history_depth, std::vector<float>(outputs));
  std::minstd_rand random(1);
  for (float& value : past_states.front()) value = std::normal_distribution<float>()(random);
  std::vector<Past> pasts(outputs + states.visible);
  std::vector<double> state(states.gain.rows);
  std::array<double, 3> powers{};
  for (std::size_t frame = 0; frame < frames; ++frame) {
    const std::vector<float>& newer = past_states[static_cast<std::size_t>(delay_frames) - 1];
    const std::vector<float>& older = past_states[static_cast<std::size_t>(std::ceil(delay_frames)) - 1];
    std::vector<float> seen(outputs);
    for (std::size_t a = 0; a < outputs; ++a)
      seen[a] = std::lerp(newer[a], older[a], static_cast<float>(delay_frames - std::floor(delay_frames)));
    Series signal{outputs, std::vector<float>(outputs)};
    algebra::add_product(signal.values, {couplings, outputs}, {seen, 1}, static_cast<float>(1 - sensor_gain));
    if (!state.empty()) states.advance(signal.times(states.gain).values, state);
    signal.values.insert(signal.values.end(), state.begin(),
                         state.begin() + static_cast<std::ptrdiff_t>(states.visible));
    past_states.pop_back();
    std::vector<float>& wanted = past_states.emplace_front(outputs);
    predict_frame(*this, signal.values, pasts, wanted.data());
    const double power = std::inner_product(wanted.begin(), wanted.end(), wanted.begin(), 0.0);
    if (!std::isfinite(power)) return false;
    powers.at(frame * powers.size() / frames) += power;
    if (frame > std::size_t{2} * predictor_depth && power < 1e-12 * powers[0]) return true;
  }
  return powers[2] <= powers[1] && powers[1] <= powers[0];
}

}  // namespace tau0::prediction
