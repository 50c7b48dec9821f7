// The stages of rtc/realtime/stages, written plainly and in double precision. They share no layout and no formula with
// the fast engines, which are tested against them.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::reference {

using Values = std::vector<double>;

/// A filter's past states and inputs, the newest first.
struct History {
  std::vector<Values> states;
  std::vector<Values> inputs;

  /// As if the state had always been this, with no input.
  static History settled(const Values& state) {
    return {std::vector(history_depth, state), std::vector(history_depth, Values(state.size()))};
  }
  /// As a `Resumption` has the states.
  void resume(std::span<const float> newest_first, bool keeps_inputs) {
    Values state(states[0].size());
    if (!keeps_inputs) *this = settled(state);
    for (std::size_t k = 0; k < history_depth; ++k) {
      if (k * state.size() < newest_first.size())
        std::copy_n(&newest_first[k * state.size()], state.size(), state.begin());
      states[k] = state;
    }
  }
  void advance(Values state, Values input) {
    states.insert(states.begin(), std::move(state));
    inputs.insert(inputs.begin(), std::move(input));
    states.pop_back();
    inputs.pop_back();
  }
};

/// Commands are f32, so what f32 cannot hold counts as not finite here too.
bool fits_f32(double value) noexcept;

/// Calibrate: one sensor's frame, a pixel at a time.
class CalibratedFrame {
 public:
  CalibratedFrame(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels);

  [[nodiscard]] double raw(std::size_t index) const;
  double at(Point position, Point step);
  /// Of all that `at` has given.
  [[nodiscard]] bool is_finite() const noexcept { return is_finite_; }

 private:
  const Sensor& sensor_;
  const SensorCalibration& calibration_;
  const std::byte* pixels_;
  double background_ = 0;
  bool is_finite_ = true;
};

/// Measure: one sensor's slopes, and each subaperture's flux.
Verdict measure(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels,
                std::span<double> slopes, std::span<double> fluxes);
/// Whether a frame is usable, from what `measure` said of each sensor.
Verdict check_sensors(const System& system, std::span<const Verdict> sensors, LoopMode mode) noexcept;
/// Whether the loop goes on without it.
bool is_lost(const Sensor& sensor, const Verdict& verdict) noexcept;
/// What went into a sensor's own filter and what came out, for each of its frames; the newest first.
struct SensorPast {
  std::vector<Values> inputs;
  std::vector<Values> outputs;

  /// A frame that is not new takes the place of the newest.
  void take(const SensorCalibration& calibration, std::span<const double> slopes, bool is_new);
};

/// What the coming frame sees of the mirrors.
Values slopes_of_mirrors(const System& system, std::span<const float> interaction, double delay_frames,
                         const History& history);
/// Reconstruct: R·s, or what pseudo open-loop control has in its place.
Values reconstruct(const System& system, const Parameters& parameters, const Values& slopes, const History& history);

/// Filter: what turns R·s into the filter's input, after so many commands of the closed loop.
double feedback_gain(const Parameters& parameters, std::uint64_t closed_frames) noexcept;
/// The output of one actuator or mode. `retention` is 1 − its own leak.
double filter_one(const Parameters& parameters, const MirrorLaw& law, bool is_closed, double retention,
                  const Values& input, const History& history, std::size_t index);
/// Multiplies the input by each mirror's gain. Behind modes, only a mirror that takes an offload has an output.
Values filter(const System& system, const Parameters& parameters, Values& input, const History& history);

/// The predictor: what the coming frame's R·s has of the mirrors, and the state that would have made R·s zero.
Values seen_of_mirrors(const System& system, const Parameters& parameters, const History& history);
Values open_loop_signal(const Parameters& parameters, Values seen, const Values& residual);
struct PredictorPast {
  std::vector<Values> signals;  ///< The outputs' and then the states', the newest first.

  void advance(const Predictor& predictor, const Values& signal, bool is_start);
  /// Moves each output of the filter toward its prediction, by its share.
  void blend(const Predictor& predictor, const Values& signal, const Values& shares, Values& state) const;
};

/// The modes' filter: what went in, what came out, and that within their limits; and how far the
/// feedback of the actuators' limits may take each mode.
struct ModalStep {
  Values input;
  Values wanted;
  Values state;
  Values lowest;
  Values highest;
};
Values reconstruct_modes(const Parameters& parameters, const Values& slopes);
ModalStep filter_modes(const System& system, const Parameters& parameters, const Values& residual, double gain,
                       const History& modes, const History& actuators, const std::function<void(Values&)>& blend);
Values project_modes(const System& system, const Parameters& parameters, const Values& coefficients);
void add_modes_of(const Parameters& parameters, const Values& shape, Values& coefficients);

/// Project: offloads and piston act on the filter's output, and the base is then added.
void add_offloads(const System& system, const Parameters& parameters, const Values& last_state, Values& state);
void remove_piston(const System& system, std::span<double> values) noexcept;
/// That of the active actuators, in all of the filter's output but the newest input's term.
void remove_past_piston(const System& system, const Parameters& parameters, const Values& input, Values& state);
Values base_at(const Parameters& parameters, std::uint32_t frame, bool has_disturbance);

/// Limit: the command that the mirrors get in place of the one wanted.
Values limit(const System& system, const Parameters& parameters, Values wanted, const Values& last_command,
             bool is_walking);

}  // namespace tau0::reference
