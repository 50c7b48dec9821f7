// Finds how far to move a mirror, whatever its unit: by doubling, for as long as the slopes grow in proportion and
// the noise still matters.
#include <fmt/format.h>

#include <cmath>

#include "rtc/tools/calibration/mirror_measurements.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t probed_shapes = 6;
constexpr double ample_snr = 1e4;  // Times the noise.
constexpr int most_halvings = 30;

ProbeResult measure_response(PokeSequencer& sequencer, const Patterns& patterns, const StepTiming& timing,
                             double amplitude) {
  const std::size_t choices = patterns.method() == Method::hadamard ? patterns.count() : patterns.columns().size();
  const auto source = [&](std::size_t index, std::span<float> shape) {
    patterns.fill(index * (choices - 1) / (probed_shapes - 1), amplitude, shape);
  };
  const MeasurementPair pair = sequencer.measure_twice({.shapes = probed_shapes, .source = source, .timing = timing});
  const auto powers = [](const MeasurementPair& part) {
    return Powers{std::max(0.0, part.signal()) / probed_shapes, part.noise() / probed_shapes};
  };
  const System& system = sequencer.loop().system();
  ProbeResult probe{amplitude, powers(pair)};
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    probe.sensors.push_back(
        powers(pair.part(system.slope_count(), system.first_slope(s), system.sensors[s].slope_count())));
  return probe;
}

/// By how much the worst sensor's response at the larger amplitude falls short of proportion, less what noise usually
/// explains.
double shortfall_of(const System& system, const ProbeResult& smaller, const ProbeResult& larger) {
  double worst = 0;
  for (std::size_t s = 0; s < smaller.sensors.size(); ++s) {
    const auto [signal, noise] = smaller.sensors[s];
    if (signal <= noise) continue;
    const auto values = static_cast<double>(probed_shapes * system.sensors[s].slope_count());
    const double growth = std::sqrt(larger.sensors[s].signal / signal) * smaller.amplitude / larger.amplitude;
    worst = std::max(worst, 1 - growth - 2 * std::sqrt(noise / (signal * values)));
  }
  return worst;
}

/// `tried` gets every measurement.
ProbeResult search_amplitude(PokeSequencer& sequencer, const Patterns& patterns, const std::string& name,
                             const StepTiming& timing, double start, std::optional<double> given, double most_shortfall,
                             std::vector<ProbeResult>& tried) {
  const System& system = sequencer.loop().system();
  const auto measure = [&](double amplitude, std::string_view remark = "") {
    sequencer.loop().listener().progress(fmt::format("amplitude for {}: trying {:.3g}{}", name, amplitude, remark), 0,
                                         0);
    return tried.emplace_back(measure_response(sequencer, patterns, timing, amplitude));
  };
  // A faint response now and then falls short by chance, which would end the search far below the right amplitude. So
  // a shortfall counts only as far as fresh measurements repeat it.
  const auto repeated_shortfall = [&](const ProbeResult& smaller, const ProbeResult& larger) {
    const double seen = shortfall_of(system, smaller, larger);
    if (seen <= most_shortfall) return seen;
    const ProbeResult smaller_again = measure(smaller.amplitude, " again");
    return std::min(seen, shortfall_of(system, smaller_again, measure(larger.amplitude, " again")));
  };
  ProbeResult chosen = measure(given.value_or(std::min(start, patterns.safe_amplitude())));
  ProbeResult half = measure(chosen.amplitude / 2);
  if (given) {
    if (const double shortfall = repeated_shortfall(half, chosen); shortfall > 2 * usual_shortfall) {
      sequencer.loop().listener().warn(
          fmt::format("an amplitude of {:g} is beyond the linear range for {}: the response is {:.0f}% short of twice "
                      "that at half of it",
                      *given, name, 100 * shortfall));
    }
    return chosen;
  }
  int halvings = 0;
  for (; repeated_shortfall(half, chosen) > most_shortfall; ++halvings) {
    if (halvings == most_halvings) {
      throw Error(fmt::format("the slopes do not follow {} in proportion at any amplitude", name),
                  "check that the sensor is near its working point, or give --amplitude");
    }
    chosen = std::exchange(half, measure(half.amplitude / 2));
  }
  // Slopes without noise are still rounded, so they too gain from more.
  const auto wants_more = [](const Powers& powers) {
    return powers.noise == 0 || powers.signal < ample_snr * powers.noise;
  };
  while (halvings == 0 && chosen.amplitude < patterns.safe_amplitude() &&
         std::ranges::any_of(chosen.sensors, wants_more)) {
    const ProbeResult twice = measure(std::min(2 * chosen.amplitude, patterns.safe_amplitude()));
    if (repeated_shortfall(chosen, twice) > most_shortfall) break;
    chosen = twice;
  }
  return chosen;
}

}  // namespace

ProbeResult probe_amplitude(PokeSequencer& sequencer, const Patterns& patterns, const std::string& name,
                            const StepTiming& timing, double start, std::optional<double> given,
                            double most_shortfall) {
  std::vector<ProbeResult> tried;
  ProbeResult chosen = search_amplitude(sequencer, patterns, name, timing, start, given, most_shortfall, tried);
  html::Trace trace{html::Trace::Kind::dots};
  for (const ProbeResult& probe : tried)
    trace.points.emplace_back(probe.amplitude, std::sqrt(probe.all.signal) / probe.amplitude);
  sequencer.loop().listener().picture.add(
      {.title = fmt::format("Linearity of {}: flat where it is linear", name),
       .x = html::Axis{.title = "amplitude", .is_log = true, .least = 1e-30},
       .y = html::Axis{.title = "slopes for a command of 1",
                       .least = 1e-30 + 1.2 * std::sqrt(chosen.all.signal) / chosen.amplitude},
       .traces = {trace},
       .rules = {html::Rule{true, chosen.amplitude, fmt::format("used: {:.3g}", chosen.amplitude)}}});
  return chosen;
}

}  // namespace tau0::calibration
