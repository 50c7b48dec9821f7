#include "rtc/server/supervisor/limit_check.hpp"

#include <fmt/format.h>

#include <cmath>
#include <tuple>

#include "rtc/server/supervisor/parameter_server.hpp"

namespace tau0 {

constexpr const char* narrowing_hint = "open the loop first, or narrow the limit in steps";

// A range wins over every other limit, and the mirror would jump.
void check_limits(const System& system, const Parameters& standing, const Parameters& next, std::vector<float> shape,
                  StandingFault refusal) {
  const ActuatorLimits before(system, standing);
  const ActuatorLimits limits(system, next);
  for (std::size_t m = 0, a = 0; m < system.mirrors.size(); ++m) {
    const bool has_range = !next.law(m).range.empty();
    const std::string key = fmt::format("mirrors[{}].{}", m, has_range ? "range" : "limit");
    for (; a < system.first_actuator(m + 1); ++a) {
      if (limits.low[a] <= before.low[a] && limits.high[a] >= before.high[a]) continue;
      if (refusal.stands && refusal.culprit == m)
        throw Conflict(key + ": it cannot be narrowed while the mirror refuses commands, and may lie outside it");
      const float held = std::exchange(shape[a], std::clamp(shape[a], limits.low[a], limits.high[a]));
      if (std::abs(held - shape[a]) <= limits.step[a]) continue;
      throw Conflict(fmt::format("{}: found {:g}, but the command is at {:g}, more than max_step beyond it", key,
                                 has_range ? shape[a] : next.limit[a], held),
                     narrowing_hint);
    }
  }
  check_coupled_limits(system, standing, next, shape);
}

void check_coupled_limits(const System& system, const Parameters& before, const Parameters& next,
                          std::span<const float> shape) {
  const auto limits_of = [](const MirrorLaw& law) { return std::tie(law.max_difference, law.max_stroke, law.range); };
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::size_t first = system.first_actuator(m);
    if (limits_of(before.law(m)) == limits_of(next.law(m)) && before.limit[first] == next.limit[first]) continue;
    if (const auto excess = coupled_excess(next.law(m), system.part_of(m, shape)))
      throw Conflict(fmt::format("mirrors[{}]: in the present command, {}", m, *excess), narrowing_hint);
  }
}

void refuse_looser_limits(const System& system, const Parameters& standing, const Parameters& loaded) {
  const ActuatorLimits before(system, standing);
  const ActuatorLimits after(system, loaded);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const auto refuse_if = [m](bool is_looser, const char* key) {
      if (!is_looser) return;
      throw InputError(fmt::format("mirrors[{}].{}: it protects the mirror less than the one in force", m, key),
                       "if that is meant, add --force");
    };
    const MirrorLaw& law = standing.law(m);
    const MirrorLaw& next = loaded.law(m);
    const auto is_looser = [](double bound, double other) { return bound > 0 && (other == 0 || other > bound); };
    refuse_if(is_looser(law.max_difference, next.max_difference), "max_difference");
    refuse_if(is_looser(law.max_stroke, next.max_stroke), "max_stroke");
    for (std::size_t own = 0, a = system.first_actuator(m); own < system.mirrors[m].actuators; ++own, ++a) {
      refuse_if(after.low[a] < before.low[a] || after.high[a] > before.high[a], law.range.empty() ? "limit" : "range");
      refuse_if(is_looser(standing.max_step[a], loaded.max_step[a]), "max_step");
      const auto is_marked = [own](const std::vector<float>& mask) { return !mask.empty() && mask[own] != 0; };
      refuse_if(is_marked(law.disabled) && !is_marked(next.disabled), "disabled");
    }
  }
}

}  // namespace tau0
