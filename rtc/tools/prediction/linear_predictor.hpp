// A predictor while it is designed, and what it would do in a loop. docs/prediction.md has the law.
#pragma once

#include "rtc/model/kinds.hpp"
#include "rtc/tools/prediction/series.hpp"

namespace tau0::prediction {

/// state[n] = gain·signal[n] + transition·state[n−1].
struct StateFilter {
  algebra::Dense gain;  ///< States × outputs.
  algebra::Dense transition;
  std::size_t visible = 0;  ///< The first so many may be sources.

  /// The outputs' signals, and then the visible states. They start as if the signal had always had its first value.
  [[nodiscard]] Series with_states(const Series& signal) const;
  /// A frame, from gain·signal.
  void advance(std::span<const double> input, std::vector<double>& state) const;
};

struct LinearPredictor {
  LinearPredictor(std::size_t outputs, std::size_t count)
      : source_count(count), sources(outputs * count), weights(outputs * count * predictor_depth), newest(outputs) {}

  [[nodiscard]] std::span<float> weights_of(std::size_t output, std::size_t source = 0) noexcept {
    return std::span(weights).subspan((output * source_count + source) * predictor_depth, predictor_depth);
  }
  /// Leaves it to the integrator.
  void leave_out(std::size_t output) noexcept {
    std::fill_n(weights_of(output).data(), source_count * predictor_depth, newest[output] = 0);
  }
  /// The state that it wants after each frame of `with_states`; wrongly for the first `predictor_depth`.
  [[nodiscard]] Series run(const Series& signals) const;
  /// Whether a loop stays stable if its sensors have this many times the gain that the interaction matrix says.
  [[nodiscard]] bool is_stable(const StateFilter& states, const algebra::Dense& coupling, double delay_frames,
                               double sensor_gain) const;

  std::size_t source_count;
  std::vector<std::uint32_t> sources;
  std::vector<float> weights;
  std::vector<float> newest;
};

}  // namespace tau0::prediction
