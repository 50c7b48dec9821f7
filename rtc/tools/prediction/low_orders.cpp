#include "rtc/tools/prediction/low_orders.hpp"

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/prediction/integrator.hpp"

namespace tau0::prediction {
namespace {

using algebra::Dense;

constexpr std::size_t most_lines = 4;
/// Neighbours alone cannot tell what the whole pupil does, as when its piston is removed.
constexpr std::size_t global_sources = 4;
constexpr std::size_t sampled_frames = 4000;

/// The newest frames, which do to find a few directions.
Series sample_of(const Runs& runs) {
  const Series& longest = *std::ranges::max_element(runs, {}, &Series::frames);
  const std::size_t count = std::min(longest.frames(), sampled_frames);
  return longest.part(longest.frames() - count, count);
}

/// The strongest first, as unit rows.
Dense principal_components(Dense frames, std::size_t count) {
  for (std::size_t k = 0; k < frames.columns; ++k) {
    double mean = 0;
    for (std::size_t n = 0; n < frames.rows; ++n) mean += frames(n, k) / static_cast<double>(frames.rows);
    for (std::size_t n = 0; n < frames.rows; ++n) frames(n, k) -= mean;
  }
  Dense vectors = eigensystem(gram(frames)).vectors;
  vectors.resize_rows(std::min(count, vectors.rows));
  return vectors;
}

struct Candidates {
  Dense rows;
  Dense shapes;
  double variance = 0;  ///< What the integrator leaves of all modes, in the unit of their coefficients.
};

/// A zonal loop's are what an integrator leaves most of, so they follow any vibration.
Candidates lowest_orders(const LoopModel& model, const Series& sample) {
  const std::size_t modes = model.gains.size();
  Dense left = integrator_residual(model, sample.times(model.signal_to_modes), median(gains_to_try(model)));
  for (std::size_t i = 0; i < left.values.size(); ++i) left.values[i] *= std::sqrt(model.weights[i % modes]);
  const double variance = algebra::dot(left.values, left.values) / static_cast<double>(left.rows);
  Dense from_modes = model.is_modal ? algebra::identity(modes) : principal_components(std::move(left), most_low_orders);
  from_modes.resize_rows(std::min(most_low_orders, modes));
  Dense to_modes = from_modes;
  for (std::size_t i = 0; i < from_modes.values.size(); ++i) {
    const double weight = std::sqrt(model.weights[i % modes]);
    from_modes.values[i] *= weight;
    to_modes.values[i] *= weight > 0 ? 1 / weight : 0;
  }
  return {product(from_modes, model.signal_to_modes), product(to_modes, model.shapes), variance};
}

/// The wind gives lines too, as it crosses the subapertures; but they are broad, and spread over all modes.
bool vibrates(const KalmanFilter& filter, double rate_hz, double residual_variance) {
  constexpr double most_damping = 0.02;
  constexpr double least_share = 0.05;
  constexpr double bandwidth_share = 0.07;  // Of the frame rate: below that, an integrator takes a part of a line out.
  return std::ranges::any_of(filter.lines, [&](const VibrationLine& line) {
    const double left = line.rms * std::min(line.frequency_hz / (bandwidth_share * rate_hz), 1.0);
    return line.damping < most_damping && left * left > least_share * residual_variance;
  });
}

}  // namespace

LowOrders::LowOrders(const LoopModel& model, const Runs& signals, std::optional<std::size_t> count,
                     const std::function<double(const LowOrders&)>& best_gain)
    : model_(model) {
  const Series sample = sample_of(signals);
  const auto [rows, shapes, variance] = lowest_orders(model, sample);
  const std::vector<Dense> coefficients =
      mapped(signals, [&, &rows = rows](const Series& run) { return run.times(rows); });
  for (std::size_t k = 0; k < std::min(count.value_or(rows.rows), rows.rows); ++k) {
    if (model.is_modal && model.gains[k] == 0) continue;
    const auto own = mapped(coefficients, [&](const Dense& run) { return select_columns(run, std::array{k}).values; });
    std::optional<KalmanFilter> filter = design_kalman(own, model.rate_hz, model.delay_frames, most_lines);
    if (!filter || (!count && !vibrates(*filter, model.rate_hz, variance))) continue;
    orders_.push_back({k,
                       {rows.row(k).begin(), rows.row(k).end()},
                       {shapes.row(k).begin(), shapes.row(k).end()},
                       std::move(*filter)});
  }
  gain_ = best_gain(*this);
  const bool is_local = !model.is_modal && model.outputs() > 8 * global_sources;
  build_states(is_local ? principal_components(sample.dense(0, sample.frames()), global_sources)
                        : Dense(0, model.outputs()));
}

Series LowOrders::without_orders(Series signal) const {
  for (std::size_t n = 0; n < signal.frames(); ++n) {
    const std::span<float> frame = std::span(signal.values).subspan(n * signal.width, signal.width);
    for (const Order& order : orders_) {
      const double coefficient = std::inner_product(order.row.begin(), order.row.end(), frame.begin(), 0.0);
      for (std::size_t a = 0; a < frame.size(); ++a) frame[a] -= static_cast<float>(coefficient * order.shape[a]);
    }
  }
  return signal;
}

std::vector<double> LowOrders::response(std::size_t output, std::size_t frames, Rest rest) const {
  if (rest == Rest::newest_signal) {
    std::vector<double> once(frames + 1);
    once[0] = 1;
    return once;
  }
  const std::size_t mode = model_.is_modal ? output : 0;
  const double relative_gain = model_.is_modal ? model_.gains[mode] : std::ranges::max(model_.gains);
  return integrator_response(gain_ * relative_gain, rest == Rest::integrator ? model_.retentions[mode] : 1,
                             model_.delay_frames, frames);
}

// The newest frame has one weight for each output, so in a zonal loop a low order must share the integrator's.
double LowOrders::newest_weight(const Order& order) const {
  return model_.is_modal ? algebra::dot(order.filter.prediction, order.filter.gain)
                         : response(0, 1, Rest::integrator)[0];
}

// The visible states are, for each order, its coefficient and what it wants next if the signal is then 0; and the
// global sources. Each Kalman filter's own follow.
void LowOrders::build_states(const Dense& global_rows) {
  std::size_t count = states_.visible = 2 * orders_.size() + global_rows.rows;
  for (const Order& order : orders_) count += order.filter.gain.size();
  states_.gain = Dense(count, model_.outputs());
  states_.transition = Dense(count, count);
  std::ranges::copy(global_rows.values, states_.gain.row(2 * orders_.size()).data());
  for (std::size_t k = 0, first = states_.visible; k < orders_.size(); ++k) {
    const auto& [number, row, shape, filter] = orders_[k];
    const std::size_t size = filter.gain.size();
    std::ranges::copy(row, states_.gain.row(2 * k).begin());
    // What the newest frame's weight lacks is given to the expectation of that frame.
    const double lacking = algebra::dot(filter.prediction, filter.gain) - newest_weight(orders_[k]);
    for (std::size_t i = 0; i < size; ++i) {
      std::ranges::transform(row, states_.gain.row(first + i).begin(),
                             [&](double value) { return filter.gain[i] * value; });
      std::ranges::copy(filter.transition.row(i), &states_.transition(first + i, first));
      double wanted = lacking * filter.next[i];
      for (std::size_t j = 0; j < size; ++j) wanted += filter.prediction[j] * filter.transition(j, i);
      for (std::size_t a = 0; a < row.size(); ++a) states_.gain(2 * k + 1, a) += wanted * filter.gain[i] * row[a];
      for (std::size_t j = 0; j < size; ++j)
        states_.transition(2 * k + 1, first + j) += wanted * filter.transition(i, j);
    }
    first += size;
  }
}

LinearPredictor LowOrders::law(std::size_t frames, Rest rest) const {
  const auto outputs = static_cast<std::uint32_t>(model_.outputs());
  LinearPredictor law(outputs, 1 + states_.visible);
  for (std::uint32_t a = 0; a < outputs; ++a) {
    std::uint32_t* sources = &law.sources[a * law.source_count];
    sources[0] = a;
    std::iota(sources + 1, sources + law.source_count, outputs);
    const std::vector<double> integrator = response(a, frames, rest);
    law.newest[a] = static_cast<float>(integrator[0]);
    std::copy(integrator.begin() + 1, integrator.end(), law.weights_of(a).begin());
    for (std::size_t k = 0; k < orders_.size(); ++k) {
      const double share = orders_[k].shape[a];
      if (share == 0) continue;
      law.weights_of(a, 2 * k + 2)[0] = static_cast<float>(share);
      if (model_.is_modal) {
        law.newest[a] = static_cast<float>(newest_weight(orders_[k]) * share * orders_[k].row[a]);
        std::ranges::fill(law.weights_of(a), 0.0F);
        continue;
      }
      for (std::size_t lag = 0; lag < frames; ++lag)
        law.weights_of(a, 2 * k + 1)[lag] = static_cast<float>(-share * integrator[lag + 1]);
    }
  }
  return law;
}

}  // namespace tau0::prediction
