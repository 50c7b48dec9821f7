#include <numeric>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

void add_offloads(const System& system, const Parameters& parameters, const Values& last_state, Values& state) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::optional<std::size_t> relieved = system.mirrors[m].offloaded_mirror;
    if (!relieved || !parameters.law(m).is_closed) continue;
    const MirrorLaw& law = parameters.law(m);
    auto entry = law.offload.begin();
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      for (std::size_t i = system.first_actuator(*relieved); i < system.first_actuator(*relieved + 1); ++i, ++entry) {
        if (parameters.law(*relieved).is_active(i - system.first_actuator(*relieved)))
          state[a] += law.offload_gain * *entry * last_state[i];
      }
    }
  }
}

void remove_piston(const System& system, std::span<double> values) noexcept {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (!system.mirrors[m].removes_piston) continue;
    const std::span<double> own = values.subspan(system.first_actuator(m), system.mirrors[m].actuators);
    const double piston = std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size());
    for (double& value : own) value -= piston;
  }
}

void remove_past_piston(const System& system, const Parameters& parameters, const Values& input, Values& state) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::span<double> own = system.part_of(m, std::span(state));
    Values past;
    for (std::size_t a = 0; a < own.size() && system.mirrors[m].removes_piston; ++a) {
      if (parameters.law(m).is_active(a))
        past.push_back(own[a] - parameters.law(m).numerator[0] * input[system.first_actuator(m) + a]);
    }
    if (past.empty()) continue;
    const double piston = std::accumulate(past.begin(), past.end(), 0.0) / static_cast<double>(past.size());
    for (double& value : own) value -= piston;
  }
}

Values base_at(const Parameters& parameters, std::uint32_t frame, bool has_disturbance) {
  Values base(parameters.offset.begin(), parameters.offset.end());
  for (std::size_t a = 0; a < parameters.user_offset.size(); ++a) base[a] += parameters.user_offset[a];
  for (std::size_t a = 0; a < parameters.added_offset.size(); ++a) base[a] += parameters.added_offset[a];
  if (const auto& sequence = parameters.disturbance.sequence; sequence && has_disturbance) {
    const std::size_t rows = sequence->size() / base.size();
    const std::uint32_t played = frame - parameters.disturbance.first_frame;
    for (std::size_t a = 0; a < base.size() && played / rows < parameters.disturbance.repeat; ++a)
      base[a] += (*sequence)[played % rows * base.size() + a];
  }
  return base;
}

}  // namespace tau0::reference
