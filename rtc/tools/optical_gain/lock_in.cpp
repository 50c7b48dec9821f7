#include "rtc/tools/optical_gain/lock_in.hpp"

#include <numbers>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/model/output_laws.hpp"

namespace tau0::optical_gain {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr std::size_t most_probes = 16;
// From 0.055 to 0.115 of the frame rate: above most of the turbulence, and below a mirror's roll-off.
constexpr std::size_t lowest_line = 28;
constexpr std::size_t line_count = 2 * most_probes;
/// A dither's rms in the residual, over the noise's. It gives 3% in 4,000 frames.
constexpr double share_of_noise = 0.6;
constexpr double first_expected_gain = 0.3;  // While none is set.

double cycles_of(std::size_t line) {
  return static_cast<double>(lowest_line + line) / period_frames;
}

std::vector<std::size_t> probed_modes(std::size_t count) {
  std::vector<std::size_t> modes;
  for (std::size_t i = 0; i < std::min(count, most_probes); ++i) {
    const double place = std::lerp(place_of(0), place_of(count - 1), static_cast<double>(i) / (most_probes - 1));
    modes.push_back(std::max(i, static_cast<std::size_t>(std::lround(std::pow(place, 3) - 1))));
  }
  return modes;
}

}  // namespace

double place_of(std::size_t mode) {
  return std::cbrt(static_cast<double>(mode + 1));
}

std::vector<float> dither_sequence(const System& system, const Parameters& parameters,
                                   std::span<const Dither> dithers) {
  const std::size_t actuators = system.actuator_count();
  const std::vector<float> shapes = mode_shapes(system, *parameters.modal.basis);
  std::vector<float> rows(period_frames * actuators);
  for (const Dither& dither : dithers) {
    // Schroeder's phases, so that the peaks do not coincide.
    const double start = static_cast<double>(dither.line * dither.line) / (2 * line_count);
    for (std::size_t row = 0; row < period_frames; ++row) {
      const double turns = start + cycles_of(dither.line) * static_cast<double>(row);
      const auto size = static_cast<float>(dither.peak * std::sin(full_turn * turns));
      for (std::size_t a = 0; a < actuators; ++a)
        rows[row * actuators + a] += size * shapes[dither.mode * actuators + a];
    }
  }
  return rows;
}

void LockIn::Signal::add(std::span<const float> values, std::span<const std::complex<double>> phasors) {
  const double before = std::exchange(last, std::inner_product(values.begin(), values.end(), weights.begin(), 0.0));
  for (std::size_t line = 0; line < phasors.size(); ++line) lines[line] += (last - before) * phasors[line];
}

double LockIn::Probe::power(std::size_t line) const {
  return std::norm(residual.lines[line] / (2 * std::sin(full_turn / 2 * cycles_of(line))));
}

double LockIn::Probe::noise_power(std::span<const std::size_t> lines) const {
  return median(mapped(lines, [&](std::size_t line) { return power(line); })) / std::numbers::ln2;
}

LockIn::LockIn(const System& system, const Parameters& parameters) {
  const std::vector<OutputLaw> laws = output_laws(system, parameters);
  const auto signal_of = [](std::span<const float> weights) {
    return Signal{{weights.begin(), weights.end()}, std::vector<std::complex<double>>(line_count)};
  };
  const std::size_t actuators = system.actuator_count();
  std::vector<float> room(system.slope_count());
  for (const std::size_t mode : probed_modes(system.modes)) {
    Probe& probe = probes_.emplace_back();
    probe.mode = mode;
    probe.expected_gain = laws[mode].optical_gain == 1 ? first_expected_gain : laws[mode].optical_gain;
    probe.residual = signal_of(parameters.matrix->rows(mode, room));
    probe.command = signal_of(std::span(*parameters.modal.inverse).subspan(mode * actuators, actuators));
    probe.answer = signal_of(std::vector<float>{1});
  }
}

void LockIn::add(const analysis::SourceEntry& entry) {
  const EntryHead& head = entry.head;
  if (head.outcome != Outcome::sent || (head.flags & EntryHead::has_failed) != 0) return;
  std::vector<std::complex<double>> phasors;
  if (std::exchange(next_frame_, head.frame + 1) == head.frame) {
    ++frames_;
    for (std::size_t line = 0; line < line_count; ++line)
      phasors.push_back(
          std::polar(1.0, -full_turn * cycles_of(line) * static_cast<double>(head.frame % period_frames)));
  }
  for (Probe& probe : probes_) {
    probe.residual.add(entry.slopes, phasors);
    probe.command.add(entry.command, phasors);
    probe.answer.add(entry.modal_command.subspan(probe.mode, 1), phasors);
    probe.squares += probe.residual.last * probe.residual.last;
  }
}

std::vector<Dither> LockIn::plan(std::optional<double> peak) const {
  std::vector<Dither> dithers;
  for (const Probe& probe : probes_) {
    // Each has two lines far apart, and takes the quieter, so as to miss a vibration.
    const std::size_t even = 2 * dithers.size();
    const std::size_t odd = (even + most_probes + 1) % line_count;
    // A loop that rings has most of its residual on the lines, and gets no dither beyond that residual.
    const double noise =
        std::min(probe.noise_power(indices_below(line_count)), probe.squares) / static_cast<double>(frames_);
    dithers.push_back({probe.mode, probe.power(even) <= probe.power(odd) ? even : odd,
                       peak.value_or(share_of_noise * std::sqrt(2 * noise) / probe.expected_gain)});
  }
  return dithers;
}

std::vector<Response> LockIn::responses(std::span<const Dither> dithers) const {
  std::vector<std::size_t> unused = indices_below(line_count);
  for (const Dither& dither : dithers) std::erase(unused, dither.line);
  std::vector<Response> found;
  for (const Probe& probe : probes_) {
    const std::size_t line = dithers[found.size()].line;
    const std::complex<double> command = probe.command.lines[line];
    const std::complex<double> answer = probe.answer.lines[line];
    found.push_back({probe.mode, cycles_of(line), probe.residual.lines[line] / command, answer / (command - answer),
                     std::sqrt(probe.noise_power(unused) / 2 / probe.power(line))});
  }
  return found;
}

}  // namespace tau0::optical_gain
