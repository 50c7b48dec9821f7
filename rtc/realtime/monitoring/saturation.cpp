#include "rtc/realtime/monitoring/saturation.hpp"

#include <numeric>

#include "rtc/base/wide_vectors.hpp"

namespace tau0 {
namespace {

/// An actuator comes ever nearer to a coupled limit, and never quite reaches it.
constexpr double reached_share = 0.99;

TAU0_WIDE_VECTORS std::uint32_t mark_saturated(const ActuatorLimits& limits, std::size_t first, std::size_t end,
                                               const float* command, const float* last,
                                               std::uint32_t* __restrict marks) noexcept {
  const float* low = limits.low.data();
  const float* high = limits.high.data();
  const float* step = limits.step.data();
  std::uint32_t count = 0;
  for (std::size_t a = first; a < end; ++a) {
    count += marks[a] |= static_cast<unsigned>(command[a] <= low[a]) | static_cast<unsigned>(command[a] >= high[a]) |
                         static_cast<unsigned>(std::abs(command[a] - last[a]) >= step[a]);
  }
  return count;
}

}  // namespace

SaturationLevels::SaturationLevels(const System& system, const Parameters& parameters) : actuators(system, parameters) {
  for (std::size_t m = 0, a = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw& law = parameters.law(m);
    for (std::size_t own = 0; own < system.mirrors[m].actuators; ++own, ++a) {
      const float rounding = parameters.limit[a] - std::nextafter(parameters.limit[a], 0.0F);
      actuators.step[a] -= rounding;
      actuators.walk_step[a] -= rounding;
      if (!law.is_active(own)) actuators.low[a] = -(actuators.high[a] = actuators.step[a] = INFINITY);
    }
    Coupled& coupled = mirrors.emplace_back();
    if (law.max_stroke > 0) coupled.stroke = static_cast<float>(reached_share * law.max_stroke);
    if (law.max_difference == 0) continue;
    coupled.difference = static_cast<float>(reached_share * law.max_difference);
    for (const float neighbour : law.neighbours) coupled.neighbours.push_back(static_cast<std::uint32_t>(neighbour));
  }
}

std::uint32_t SaturationMonitor::count(const SaturationLevels& levels, std::size_t mirror,
                                       std::span<const float> command, std::span<const float> last) noexcept {
  const SaturationLevels::Coupled& coupled = levels.mirrors[mirror];
  const std::span<const float> own = system_.part_of(mirror, command);
  const std::span<std::uint32_t> marks = system_.part_of(mirror, std::span(marks_));
  const bool is_at_stroke =
      coupled.stroke < INFINITY && std::transform_reduce(own.begin(), own.end(), 0.0F, std::plus(),
                                                         [](float value) { return std::abs(value); }) >= coupled.stroke;
  std::ranges::fill(marks, is_at_stroke ? 1 : 0);
  for (std::size_t side = 0; side < coupled.neighbours.size(); side += own.size()) {
    for (std::size_t a = 0; a < own.size(); ++a)
      marks[a] |= static_cast<unsigned>(std::abs(own[a] - own[coupled.neighbours[side + a]]) >= coupled.difference);
  }
  const std::size_t first = system_.first_actuator(mirror);
  const std::uint32_t saturated =
      mark_saturated(levels.actuators, first, first + own.size(), command.data(), last.data(), marks_.data());
  for (std::size_t a = first; saturated > 0 && a < first + own.size(); ++a) {
    if (marks_[a] == 0) continue;
    counts_[a].store(counts_[a].load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    seen_in_[a].store(commands_.load(std::memory_order_relaxed), std::memory_order_relaxed);
  }
  return saturated;
}

TAU0_WIDE_VECTORS std::uint32_t count_moved(std::span<const float> from, std::span<const float> to,
                                            std::span<const float> steps) noexcept {
  std::uint32_t count = 0;
  for (std::size_t a = 0; a < from.size(); ++a) count += static_cast<unsigned>(std::abs(to[a] - from[a]) >= steps[a]);
  return count;
}

}  // namespace tau0
