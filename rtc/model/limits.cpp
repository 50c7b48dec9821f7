#include "rtc/model/limits.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "rtc/model/walk.hpp"

namespace tau0 {

ActuatorLimits::ActuatorLimits(const System& system, const Parameters& parameters) {
  for (std::size_t m = 0, a = 0; m < system.mirrors.size(); ++m) {
    const std::size_t count = system.mirrors[m].actuators;
    const std::vector<float>& range = parameters.law(m).range;
    for (std::size_t own = 0; own < count; ++own, ++a) {
      const float limit = parameters.limit[a];
      low.push_back(range.empty() ? -limit : range[own]);
      high.push_back(range.empty() ? limit : range[count + own]);
      const float rounding = (limit - std::nextafter(limit, 0.0F)) / 2;
      const auto usable = [&](float most) { return std::nextafter(most - rounding, 0.0F); };
      const bool has_step = !parameters.max_step.empty() && parameters.max_step[a] != 0;
      const double share = parameters.safety.walk_share * (double{high[a]} - low[a]);
      step.push_back(has_step ? usable(parameters.max_step[a]) : std::numeric_limits<float>::infinity());
      walk_step.push_back(
          has_step || parameters.safety.walk_share >= 1
              ? step[a]
              : usable(static_cast<float>(std::clamp<double>(share, limit * least_step_share, FLT_MAX))));
    }
  }
}

bool has_bounds(const Parameters& parameters) noexcept {
  return std::ranges::any_of(parameters.laws, [](const MirrorLaw& law) {
    const auto is_set = [](float mark) { return mark != 0; };
    return law.has_coupled_limits() || std::ranges::any_of(law.disabled, is_set) ||
           std::ranges::any_of(law.slaved, is_set);
  });
}

std::optional<std::string> coupled_excess(const MirrorLaw& law, std::span<const float> shape) {
  std::ostringstream text;
  for (std::size_t i = 0; law.max_difference > 0 && i < law.neighbours.size(); ++i) {
    const std::size_t a = i % shape.size();
    const auto b = static_cast<std::size_t>(law.neighbours[i]);
    if (const double difference = double{shape[a]} - shape[b]; difference > law.max_difference) {
      text << "actuators " << a << " and " << b << " differ by " << difference << ", but max_difference is "
           << law.max_difference;
      return text.str();
    }
  }
  const double stroke =
      std::accumulate(shape.begin(), shape.end(), 0.0, [](double sum, float value) { return sum + std::abs(value); });
  if (law.max_stroke == 0 || stroke <= law.max_stroke) return std::nullopt;
  text << "the actuators' magnitudes come to " << stroke << ", but max_stroke is " << law.max_stroke;
  return text.str();
}

bool step_toward(std::span<float> shape, std::span<const float> goal, std::span<const float> steps) noexcept {
  double share = 1;
  for (std::size_t a = 0; a < shape.size(); ++a)
    share = std::min(share, steps[a] / std::abs(double{goal[a]} - shape[a]));
  for (std::size_t a = 0; a < shape.size(); ++a)
    shape[a] = static_cast<float>(std::lerp(double{shape[a]}, double{goal[a]}, share));
  return share == 1;
}

std::vector<float> shape_at_start(const System& system, const Parameters& parameters) {
  std::vector<float> shape = parameters.offset;
  for (std::size_t m = 0; m < parameters.safety.shapes.size(); ++m)
    std::ranges::copy(parameters.safety.shapes[m], &shape[system.first_actuator(m)]);
  return with_masks(system, parameters, std::move(shape));
}

std::vector<float> parked_shape(const System& system, const Parameters& parameters, std::span<const float> command) {
  std::vector<float> shape = shape_at_start(system, parameters);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (system.mirrors[m].keeps_shape) std::ranges::copy(system.part_of(m, command), &shape[system.first_actuator(m)]);
  }
  return shape;
}

}  // namespace tau0
