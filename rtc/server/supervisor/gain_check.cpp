#include "rtc/server/supervisor/gain_check.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/model/output_laws.hpp"

namespace tau0 {
namespace {

constexpr double highest_stable_gain = 2;
constexpr double highest_compensated_gain = 10;  // A gain of 0.5 on a sensor that has lost 95% of its sensitivity.

void check_stability(const System& former, const Parameters& before, const System& system, const Parameters& next) {
  const double gain = highest_gain(system, next);
  if (gain <= highest_stable_gain || gain <= highest_gain(former, before)) return;
  throw InputError(fmt::format("controller.gain{}: found {:g}, but no integrator is stable above {:g}",
                               gain == next.gain ? "" : " times the gains of a mirror, a block and a mode", gain,
                               highest_stable_gain),
                   "if it is meant, as it may be with another filter, add --force");
}

void check_optical_gains(const System& former, const Parameters& before, const System& system, const Parameters& next) {
  const auto highest = [](const System& own, const Parameters& set) {
    return set.gain * std::ranges::max(mapped(output_laws(own, set), &OutputLaw::input_gain));
  };
  if (const double gain = highest(system, next); gain > highest_compensated_gain && gain > highest(former, before)) {
    throw InputError(
        fmt::format("controller.optical_gain: divided by it, a mode's gain comes to {:g}, which is above {:g}", gain,
                    highest_compensated_gain),
        "if the sensors really see so little of that mode, add --force");
  }
}

/// A slow sensor's slopes count in each of the loop's frames that they last.
void check_sensor_gains(const System& former, const Parameters& before, const System& system, const Parameters& next) {
  const auto gain_of = [](const System& own, const Parameters& set, std::size_t s) {
    return highest_gain(own, set) * set.sensors.at(s).gain * own.sensors.at(s).rate_divisor;
  };
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const double gain = gain_of(system, next, s);
    if (gain <= highest_stable_gain * (1 + 1e-6) || gain <= gain_of(former, before, s)) continue;
    throw InputError(
        fmt::format("sensors[{}].gain: with the loop's, it comes to {:g} for each of that sensor's frames, "
                    "but no integrator is stable above {:g}",
                    s, gain, highest_stable_gain),
        "if it is meant, as it may be with another filter, add --force");
  }
}

}  // namespace

void check_gains(const System& former, const Parameters& before, const System& system, const Parameters& next) {
  check_stability(former, before, system, next);
  check_optical_gains(former, before, system, next);
  check_sensor_gains(former, before, system, next);
}

}  // namespace tau0
