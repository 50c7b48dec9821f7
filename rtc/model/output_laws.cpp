#include "rtc/model/output_laws.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include <string>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

/// For each mode, a bit for each mirror that it moves.
std::vector<std::uint32_t> mirrors_of_modes(const System& system, std::span<const float> basis) {
  static_assert(max_mirrors <= 32);
  const bool has_choice = system.mirrors.size() > 1;
  std::vector<std::uint32_t> masks(system.modes, has_choice ? 0 : 1);
  for (std::size_t m = 0; has_choice && m < system.mirrors.size(); ++m) {
    for (std::size_t a = system.first_actuator(m), end = system.first_actuator(m + 1); a < end; ++a) {
      const float* row = &basis[a * masks.size()];
      for (std::size_t k = 0; k < masks.size(); ++k) masks[k] |= row[k] != 0 ? 1U << m : 0;
    }
  }
  return masks;
}

/// A mode that moves nothing counts as the first mirror's.
std::size_t first_mirror(std::uint32_t mask) noexcept {
  return mask == 0 ? 0 : static_cast<std::size_t>(std::countr_zero(mask));
}

/// The key in which they differ, or null.
const char* difference(const MirrorLaw& one, const MirrorLaw& other) noexcept {
  if (one.is_closed != other.is_closed) return "closed";
  if (one.gain != other.gain) return "gain";
  if (one.numerator != other.numerator) return "numerator";
  return one.denominator != other.denominator ? "denominator" : nullptr;
}

std::vector<OutputLaw> own_laws(const System& system, const Parameters& parameters) {
  std::vector<OutputLaw> laws;
  if (system.modes == 0) {
    for (std::size_t m = 0; m < system.mirrors.size(); ++m)
      laws.insert(laws.end(), system.mirrors[m].actuators, {.mirror = m});
    return laws;
  }
  const ModalControl& modal = parameters.modal;
  for (const std::uint32_t mask : mirrors_of_modes(system, *modal.basis)) {
    const auto own = [&](const std::vector<float>& values, double standard) {
      return values.empty() ? standard : values[laws.size()];
    };
    laws.push_back({own(modal.gain, 1), 1 - own(modal.leak, 0), own(modal.limit, FLT_MAX), own(modal.optical_gain, 1),
                    first_mirror(mask)});
  }
  return laws;
}

}  // namespace

std::vector<OutputLaw> output_laws(const System& system, const Parameters& parameters) {
  std::vector<OutputLaw> laws = own_laws(system, parameters);
  for (OutputLaw& law : laws) {
    const MirrorLaw& mirror = parameters.law(law.mirror.value_or(0));
    law.gain *= mirror.gain;
    if (!mirror.is_closed) law.mirror.reset();
  }
  for (std::size_t b = 0; b < system.blocks.size(); ++b) {
    const BlockScalars& block = parameters.modal.blocks.at(b);
    for (OutputLaw& law : std::span(laws).subspan(system.blocks[b].first, system.blocks[b].count)) {
      law.gain *= block.gain;
      law.retention *= 1 - block.leak;
      law.limit = std::min(law.limit, block.limit);
      if (!block.is_closed) law.mirror.reset();
    }
  }
  for (OutputLaw& law : laws) {
    if (law.mirror) continue;
    law.gain = 0;
    law.retention = std::min(law.retention, 1 - parameters.open_leak);
  }
  return laws;
}

double highest_gain(const System& system, const Parameters& parameters) {
  return parameters.gain * std::ranges::max(output_laws(system, parameters), {}, &OutputLaw::gain).gain;
}

void check_shared_modes(const System& system, const Parameters& parameters) {
  if (system.modes == 0) return;
  const std::vector<std::uint32_t> masks = mirrors_of_modes(system, *parameters.modal.basis);
  for (std::size_t k = 0; k < masks.size(); ++k) {
    const std::size_t first = first_mirror(masks[k]);
    for (std::size_t m = first; m < system.mirrors.size(); ++m) {
      if ((masks[k] >> m & 1U) == 0) continue;
      const auto moves = [&] { return "mode " + std::to_string(k) + " moves " + system.mirrors[m].name; };
      if (system.mirrors[m].offloaded_mirror)
        throw InputError("reconstructor.modes: " + moves() + ", which takes an offload",
                         "give that mirror rows of zeros");
      if (const char* key = difference(parameters.law(first), parameters.law(m))) {
        throw InputError(moves() + " and " + system.mirrors[first].name + ", but they differ in \"" + key + "\"",
                         "set it for both, or set the modes' blocks instead");
      }
    }
  }
}

std::vector<float> mode_shapes(const System& system, std::span<const float> basis) {
  constexpr std::size_t together = 16;  // So that each line of the basis is read once.
  const std::size_t actuators = system.actuator_count();
  std::vector<float> shapes(basis.size());
  for (std::size_t first = 0; first < system.modes; first += together) {
    for (std::size_t a = 0; a < actuators; ++a) {
      for (std::size_t k = first; k < std::min<std::size_t>(first + together, system.modes); ++k)
        shapes[k * actuators + a] = basis[a * system.modes + k];
    }
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (std::size_t k = 0; system.mirrors[m].removes_piston && k < system.modes; ++k) {
      const std::span<float> own = system.part_of(m, std::span(shapes).subspan(k * actuators, actuators));
      const double piston = std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size());
      for (float& value : own) value = static_cast<float>(value - piston);
      // What rounding leaves of a piston mode would have a huge inverse.
      if (std::ranges::all_of(own, [&](float value) { return std::abs(value) < 1e-5 * std::abs(piston); }))
        std::ranges::fill(own, 0.0F);
    }
  }
  return shapes;
}

}  // namespace tau0
