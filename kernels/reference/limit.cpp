#include <algorithm>
#include <cmath>

#include "kernels/reference/stages.hpp"
#include "rtc/model/limits.hpp"

namespace tau0::reference {
namespace {

/// One mirror's limits, for the command after `last`.
struct MirrorLimits {
  const Parameters& parameters;
  const MirrorLaw& law;
  std::size_t first;
  std::span<const double> last;

  [[nodiscard]] std::vector<std::size_t> neighbours(std::size_t a) const {
    std::vector<std::size_t> found;
    for (std::size_t i = a; i < law.neighbours.size(); i += last.size())
      found.push_back(static_cast<std::size_t>(law.neighbours[i]));
    std::erase(found, a);
    return found;
  }

  [[nodiscard]] double slaved_command(std::size_t a) const {
    std::vector<std::size_t> masters = law.is_slaved(a) ? neighbours(a) : std::vector<std::size_t>();
    std::erase_if(masters, [&](std::size_t b) { return !law.is_active(b); });
    double command = parameters.offset[first + a];
    for (const std::size_t b : masters)
      command += (last[b] - parameters.offset[first + b]) / static_cast<double>(masters.size());
    return command;
  }

  [[nodiscard]] double apply(std::size_t a, double wanted, bool is_walking, double stroke) const {
    const double low = law.range.empty() ? -parameters.limit[first + a] : law.range[a];
    const double high = law.range.empty() ? parameters.limit[first + a] : law.range[last.size() + a];
    if (!law.is_active(a)) wanted = slaved_command(a);
    double step = parameters.max_step.empty() ? 0 : parameters.max_step[first + a];
    const bool walks =
        is_walking || !law.is_active(a) || (parameters.mode == LoopMode::open && law.has_coupled_limits());
    if (step == 0 && walks && parameters.safety.walk_share < 1) step = parameters.safety.walk_share * (high - low);
    if (step > 0) wanted = std::clamp(wanted, last[a] - step, last[a] + step);
    for (const std::size_t b : law.max_difference > 0 ? neighbours(a) : std::vector<std::size_t>()) {
      const double middle = (last[a] + last[b]) / 2;
      const double half = (law.max_difference - difference_margin * parameters.limit[first]) / 2;
      wanted = std::clamp(wanted, std::min(last[a], middle - half), std::max(last[a], middle + half));
    }
    if (law.max_stroke > 0) {
      const double room =
          std::max(law.max_stroke * (1 - stroke_margin) - stroke, 0.0) / static_cast<double>(last.size());
      wanted = std::copysign(std::min(std::abs(wanted), std::abs(last[a]) + room), wanted);
    }
    return std::clamp(wanted, low, high);
  }
};

}  // namespace

Values limit(const System& system, const Parameters& parameters, Values wanted, const Values& last_command,
             bool is_walking) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const MirrorLimits limits{parameters, parameters.law(m), system.first_actuator(m),
                              system.part_of(m, std::span(last_command))};
    double stroke = 0;
    for (const double value : limits.last) stroke += std::abs(value);
    for (std::size_t a = 0; a < limits.last.size(); ++a)
      wanted[limits.first + a] = limits.apply(a, wanted[limits.first + a], is_walking, stroke);
  }
  return wanted;
}

}  // namespace tau0::reference
