// Tells when the predictor does worse than the integrator would. It runs that integrator on the pseudo open-loop
// signal, which is wrong if the loop is not as its model says; so it also watches for a residual that grows, and for
// commands that swing, as they do when the sensors do not see the mirrors. Real-time, but for the constructors.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

class PredictorMonitor {
 public:
  /// The two residuals are compared in so many of the slopes. In the outputs, what the sensors hardly see would decide.
  static constexpr std::size_t probe_count = 64;
  using Probes = std::array<float, probe_count>;

  /// The integrator that would take over. Each vector has a value for every output, or is empty without a predictor.
  struct Integrator {
    Integrator() = default;
    /// `last` is that of the set before, which may have the same `probes`.
    Integrator(const System& system, const Parameters& parameters, const Integrator& last);

    std::shared_ptr<const std::vector<Probes>> probes;  ///< What each output gives in those slopes,
    SharedArray interaction;                            ///< by these two.
    SharedArray basis;
    std::vector<float> is_replaced;
    std::vector<float> gain;
    std::vector<float> retention;
    std::vector<float> inverse_optical_gain;
    std::vector<float> limit;
    bool has_disturbance = false;
    float step_scale = 1;  ///< From the square of its step to that of a step by the whole residual.
    float delay_frames = 1;
    float threshold = 0;  ///< Of the excess.
  };
  /// After a `jump` the integrator takes over, and the predictor fades in again. The others are its end.
  enum class Finding : std::uint8_t { none, jump, worse, grown, swings };

  /// The system must outlive it.
  explicit PredictorMonitor(const System& system)
      : system_(system),
        states_(history_depth * system.output_count()),
        real_(system.output_count()),
        own_(system.output_count()),
        usual_steps_(system.mirrors.size()) {}

  /// For each command of a closed loop, with the command ring's `residuals` and the slopes' rms.
  Finding observe(const Integrator& integrator, const FrameRecord& record, std::span<const float> residuals,
                  double slope_rms, std::span<const float> last_command, std::span<const float> command) noexcept;

 private:
  void step_integrator(const Integrator& integrator, std::span<const float> residuals) noexcept;
  /// From −1 to 1: the difference of the two residuals' squares, over their sum. Each probe counts alike.
  float compare(std::span<const Probes> probes) noexcept;
  /// Returns the power over its usual value, which then follows it: too slowly to keep up with an unstable loop.
  double growth(double power, double& usual) const noexcept;
  [[nodiscard]] float* state(std::uint64_t age) noexcept {
    return &states_[(frames_ + history_depth - age) % history_depth * own_.size()];
  }

  const System& system_;
  std::vector<float> states_;        ///< The integrator's last ones, in a ring.
  std::vector<float> real_;          ///< The loop's residual, in the outputs that are replaced;
  std::vector<float> own_;           ///< and the integrator's.
  Probes powers_{};                  ///< Each probe's mean of both squares.
  std::vector<double> usual_steps_;  ///< Each mirror's sum of squares, from one command to the next.
  std::uint64_t frames_ = 0;
  std::uint32_t jumps_ = 0;  ///< One that no change or disturbance explains counts as several.
  std::uint64_t version_ = 0;
  std::uint64_t version_frames_ = 0;
  double excess_ = 0;
  double usual_power_ = 0;
  std::uint32_t grown_frames_ = 0;
};

}  // namespace tau0
