#include "rtc/tools/optical_gain/stable_gains.hpp"

#include <array>

#include "rtc/base/ranges.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/analysis/loop_response.hpp"

namespace tau0::optical_gain {
namespace {

constexpr double least_margin = 0.1;  // The modulus margin.

/// Up to `gain`.
double highest_stable_gain(const analysis::Dynamics& dynamics, double gain) {
  const analysis::LoopResponse response(dynamics);
  std::array<double, 2> rejection{};
  for (int step = 0; step < 1000; ++step, gain *= 0.98) {
    if (response.reject(gain, rejection) >= least_margin) return gain;
  }
  throw Error("with the delay that was measured, no gain makes the loop stable", "check the mirrors' filters");
}

}  // namespace

std::vector<float> stable_modal_gains(const System& system, Parameters parameters, const GainCurve& curve,
                                      double ceiling) {
  for (BlockScalars& block : parameters.modal.blocks) block.is_closed = true;
  for (MirrorLaw& mirror : parameters.laws) mirror.is_closed = true;
  const std::vector<OutputLaw> laws = output_laws(system, parameters);
  const std::vector<double> worst = mapped(curve.all, [&](const ModeGain& own) {
    return parameters.gain * laws[own.mode].input_gain() * std::max(ceiling, own.value * std::exp(3 * own.error));
  });
  std::vector<float> gains = parameters.modal.gain;
  gains.resize(system.modes, 1);
  analysis::Dynamics known;
  double highest = 0;
  for (std::size_t mode = 0; mode < gains.size(); ++mode) {
    if (worst[mode] == 0) continue;
    const double leak = 1 - laws[mode].retention * (1 - parameters.leak);
    const analysis::Dynamics own{analysis::Filter::of(parameters.law(laws[mode].mirror.value_or(0)), leak),
                                 curve.longest_delay_frames};
    if (std::exchange(known, own) != own) highest = highest_stable_gain(own, std::ranges::max(worst));
    gains[mode] *= static_cast<float>(std::min(1.0, highest / worst[mode]));
  }
  return gains;
}

}  // namespace tau0::optical_gain
