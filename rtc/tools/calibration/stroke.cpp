#include "rtc/tools/calibration/stroke.hpp"

#include <cmath>

#include "rtc/model/limits.hpp"

namespace tau0::calibration {
namespace {

constexpr float usable_share = 1 - 1e-5F;  // The status has six digits of a limit.
constexpr double coupled_share = 0.99;     // An engine stays a little below those.

/// Where a mirror comes to rest in an open loop.
void apply_masks(const MirrorLaw& law, std::span<const float> offset, std::span<float> base) {
  for (std::size_t a = 0; a < base.size(); ++a) {
    if (law.is_active(a)) continue;
    float sum = 0;
    float masters = 0;
    for (std::size_t i = a; law.is_slaved(a) && i < law.neighbours.size(); i += base.size()) {
      const auto b = static_cast<std::size_t>(law.neighbours[i]);
      if (!law.is_active(b)) continue;
      sum += base[b] - offset[b];
      ++masters;
    }
    base[a] = offset[a] + sum / std::max(masters, 1.0F);
  }
}

/// An actuator slows down as it nears a coupled limit. So it gets only as much headroom h as lets it cross all 2h in
/// one command: from the room r that the base leaves, two neighbours need 2h ≤ (r − 2h) / 2, and n actuators 2h ≤ r/n −
/// h.
void share_coupled_room(const MirrorLaw& law, std::span<const float> base, std::span<float> headroom) {
  const auto narrow = [&](std::size_t a, double most) {
    headroom[a] = static_cast<float>(std::clamp<double>(coupled_share * most, 0, headroom[a]));
  };
  for (std::size_t i = 0; law.max_difference > 0 && i < law.neighbours.size(); ++i) {
    const std::size_t a = i % base.size();
    const auto b = static_cast<std::size_t>(law.neighbours[i]);
    if (b != a) narrow(a, (law.max_difference - std::abs(base[a] - base[b])) / 6);
  }
  if (law.max_stroke == 0) return;
  double room = law.max_stroke;
  for (const float value : base) room -= std::abs(value);
  for (std::size_t a = 0; a < base.size(); ++a) narrow(a, room / (3 * static_cast<double>(base.size())));
}

}  // namespace

Stroke::Stroke(const System& system, const Parameters& set) {
  const ActuatorLimits limits(system, set);
  for (std::size_t m = 0, a = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw& law = set.law(m);
    const bool has_own_slaves = std::ranges::count(law.slaved, 1.0F) > 0;
    has_slaves = has_slaves || has_own_slaves;
    for (std::size_t own = 0; own < system.mirrors[m].actuators; ++own, ++a) {
      base.push_back(set.base(a));
      is_active.push_back(law.is_active(own));
      const float room = std::min(limits.high[a] - base[a], base[a] - limits.low[a]);
      const bool has_room = law.is_active(own) && room > 2 * (1 - usable_share) * std::abs(base[a]);
      headroom.push_back(has_room ? usable_share * room - (1 - usable_share) * std::abs(base[a]) : 0);
      // Slaved actuators always walk, and with coupled limits so does an open loop.
      max_step.push_back(has_own_slaves || law.has_coupled_limits() ? limits.walk_step[a] : limits.step[a]);
    }
    const std::span<float> own_base = system.part_of(m, std::span(base));
    apply_masks(law, system.part_of(m, std::span(set.offset)), own_base);
    share_coupled_room(law, own_base, system.part_of(m, std::span(headroom)));
  }
}

bool Stroke::has_shape(std::span<const float> command, std::span<const float> shape) const noexcept {
  for (std::size_t a = 0; a < base.size(); ++a) {
    const float wanted = shape.empty() ? 0 : shape[a];
    if (is_active[a] && std::abs(command[a] - base[a] - wanted) > 1e-6F * (std::abs(base[a]) + std::abs(wanted)))
      return false;
  }
  return true;
}

}  // namespace tau0::calibration
