#include "rtc/realtime/monitoring/predictor_monitor.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "rtc/base/wide_vectors.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"
#include "rtc/realtime/loop/predictor_fade.hpp"

namespace tau0 {
namespace {

constexpr std::uint64_t compared_frames = 256;
constexpr std::uint64_t usual_frames = 2048;  // Also the calm after which jumps are forgotten.
constexpr double least_jump = 25;             // Over the usual square of a step.
constexpr std::uint32_t most_jumps = 32;
constexpr std::uint32_t unexplained_jump_weight = 8;
constexpr double most_growth = 4;  // Of the slopes' variance.
/// More than the answer to a step lasts.
constexpr std::uint32_t most_grown_frames = 2 * predictor_depth;

using Probes = PredictorMonitor::Probes;

TAU0_WIDE_VECTORS Probes in_probes(std::span<const Probes> probes, std::span<const float> values) noexcept {
  Probes sums{};
  for (std::size_t a = 0; a < values.size(); ++a) {
    for (std::size_t p = 0; p < sums.size(); ++p) sums[p] += values[a] * probes[a][p];
  }
  return sums;
}

/// Steps of the golden ratio spread the slopes over any grid.
std::vector<Probes> probes_of(const System& system, std::span<const float> interaction, const SharedArray& basis) {
  std::vector<Probes> of_actuators(system.actuator_count());
  for (std::size_t p = 0; p < PredictorMonitor::probe_count; ++p) {
    const double share = std::fmod(static_cast<double>(p) * std::numbers::phi, 1.0);
    const auto slope = static_cast<std::size_t>(share * static_cast<double>(system.slope_count()));
    for (std::size_t a = 0; a < of_actuators.size(); ++a)
      of_actuators[a][p] = interaction[slope * of_actuators.size() + a];
  }
  if (!basis) return of_actuators;
  const std::vector<float> shapes = mode_shapes(system, *basis);
  std::vector<Probes> of_modes;
  for (std::span<const float> rest = shapes; !rest.empty(); rest = rest.subspan(of_actuators.size()))
    of_modes.push_back(in_probes(of_actuators, rest.first(of_actuators.size())));
  return of_modes;
}

}  // namespace

PredictorMonitor::Integrator::Integrator(const System& system, const Parameters& parameters, const Integrator& last)
    : interaction(parameters.predictor.interaction), basis(parameters.modal.basis) {
  if (interaction == last.interaction && basis == last.basis) probes = last.probes;
  if (!parameters.predictor.is_on()) return;
  if (!probes) probes = std::make_shared<const std::vector<Probes>>(probes_of(system, *interaction, basis));
  is_replaced = replaced_outputs(system, parameters);
  has_disturbance = parameters.disturbance.sequence != nullptr;
  // A higher gain is stable only with a matrix that sees less than there is, which this integrator's does not.
  const double highest_gain = 1.5 * std::sin(std::numbers::pi / (4 * parameters.predictor.delay_frames - 2));
  for (const OutputLaw& law : output_laws(system, parameters)) {
    gain.push_back(static_cast<float>(std::min(parameters.gain * law.gain, highest_gain)));
    limit.push_back(static_cast<float>(law.limit));
    retention.push_back(static_cast<float>((1 - parameters.leak) * law.retention));
    inverse_optical_gain.push_back(static_cast<float>(1 / law.optical_gain));
  }
  delay_frames = static_cast<float>(parameters.predictor.delay_frames);
  step_scale = 1 / std::pow(std::clamp(std::ranges::max(gain), 0.01F, 1.0F), 2.0F);
  // Beyond what chance gives with so many outputs.
  threshold = 0.2F / std::sqrt(std::clamp<float>(std::reduce(is_replaced.begin(), is_replaced.end()), 1, probe_count));
}

void PredictorMonitor::step_integrator(const Integrator& integrator, std::span<const float> residuals) noexcept {
  const std::size_t outputs = own_.size();
  const float older_share = integrator.delay_frames - std::floor(integrator.delay_frames);
  const float* newer = state(static_cast<std::uint64_t>(integrator.delay_frames));
  const float* older = state(static_cast<std::uint64_t>(std::ceil(integrator.delay_frames)));
  const float* last = state(1);
  float* next = state(0);
  for (std::size_t a = 0; a < outputs; ++a) {
    const float seen = residuals[outputs + a];
    const bool is_replaced = integrator.is_replaced[a] != 0;
    real_[a] = is_replaced ? residuals[a] * integrator.inverse_optical_gain[a] : 0;
    own_[a] = is_replaced ? real_[a] + (newer[a] + older_share * (older[a] - newer[a]) - seen) : 0;
    const float wanted = integrator.retention[a] * last[a] - integrator.gain[a] * own_[a];
    // The others follow the mirror, to start from there once they are replaced.
    next[a] = is_replaced ? std::clamp(wanted, -integrator.limit[a], integrator.limit[a]) : seen;
  }
}

float PredictorMonitor::compare(std::span<const Probes> probes) noexcept {
  const Probes real = in_probes(probes, real_);
  const Probes own = in_probes(probes, own_);
  const float smoothing = 1 / static_cast<float>(std::min(frames_ + 1, compared_frames));
  float difference = 0;
  float sum = 0;
  for (std::size_t p = 0; p < probe_count; ++p) {
    const float both = real[p] * real[p] + own[p] * own[p];
    powers_[p] += (both - powers_[p]) * smoothing;
    if (!(powers_[p] > 0)) continue;
    difference += (real[p] * real[p] - own[p] * own[p]) / powers_[p];
    sum += both / powers_[p];
  }
  return sum > 0 && std::isfinite(sum) ? difference / sum : 0;
}

double PredictorMonitor::growth(double power, double& usual) const noexcept {
  const double ratio = power > 0 ? power / usual : 0;
  const double counted = frames_ > predictor_depth && usual > 0 ? std::min(power, 3 * usual) : power;
  usual += (counted - usual) / static_cast<double>(std::min(frames_, usual_frames));
  return ratio;
}

PredictorMonitor::Finding PredictorMonitor::observe(const Integrator& integrator, const FrameRecord& record,
                                                    std::span<const float> residuals, double slope_rms,
                                                    std::span<const float> last_command,
                                                    std::span<const float> command) noexcept {
  if (std::exchange(version_, record.version) != record.version) version_frames_ = 0;
  if (integrator.gain.empty()) jumps_ = 0;
  ++version_frames_;
  if (record.predicted_frames == 0 || integrator.gain.empty()) {
    frames_ = 0;
    return Finding::none;
  }
  if (frames_ == 0) {
    for (std::uint64_t age = 0; age < history_depth; ++age) std::ranges::copy(residuals.last(own_.size()), state(age));
    std::ranges::fill(powers_, 0.0F);
    excess_ = 0;
    grown_frames_ = 0;
  }
  step_integrator(integrator, residuals);
  const float excess = compare(*integrator.probes);
  if (++frames_ == usual_frames) jumps_ = 0;
  const bool has_grown = growth(slope_rms * slope_rms, usual_power_) > most_growth;
  bool has_jumped = false;
  for (std::size_t m = 0; m < usual_steps_.size(); ++m) {
    const std::span<const float> own = system_.part_of(m, command);
    const float step =
        std::transform_reduce(own.begin(), own.end(), system_.part_of(m, last_command).begin(), 0.0F, std::plus(),
                              [](float now, float last) { return (now - last) * (now - last); });
    has_jumped =
        growth(frames_ <= predictor_depth ? step * integrator.step_scale : step, usual_steps_[m]) > least_jump ||
        has_jumped;
  }
  if (frames_ <= predictor_depth) return Finding::none;
  if (has_jumped) {
    frames_ = 0;
    jumps_ += version_frames_ <= predictor_depth || integrator.has_disturbance ? 1 : unexplained_jump_weight;
    if (jumps_ < most_jumps) return Finding::jump;
    jumps_ = 0;
    return Finding::swings;
  }
  excess_ += (excess - excess_) / compared_frames;
  grown_frames_ = has_grown ? grown_frames_ + 1 : grown_frames_ - std::min(grown_frames_, 1U);
  if (grown_frames_ >= most_grown_frames) return Finding::grown;
  return excess_ > integrator.threshold ? Finding::worse : Finding::none;
}

}  // namespace tau0
