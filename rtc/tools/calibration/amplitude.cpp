#include "rtc/tools/calibration/amplitude.hpp"

#include <fmt/core.h>

#include <cmath>

namespace tau0::calibration {
namespace {

constexpr std::size_t probed_shapes = 6;
constexpr double most_shortfall = 0.04;  // Of the growth from half the amplitude.
constexpr double ample_signal = 1e4;     // Times the noise.
constexpr int most_halvings = 30;

class Prober {
 public:
  Prober(Player& player, const Patterns& patterns, std::string name, const Timing& timing)
      : player_(player),
        patterns_(patterns),
        name_(std::move(name)),
        timing_(timing),
        choices_(patterns.method() == Method::hadamard ? patterns.count() : patterns.columns().size()) {}

  [[nodiscard]] Probe measure(double amplitude) const {
    player_.loop().listener().progress(fmt::format("amplitude for {}: trying {:.3g}", name_, amplitude), 0, 0);
    const auto source = [&](std::size_t index, std::span<float> shape) {
      patterns_.fill(index * (choices_ - 1) / (probed_shapes - 1), amplitude, shape);
    };
    const Twins twins = player_.measure_twice({.shapes = probed_shapes, .source = source, .timing = timing_});
    const auto powers = [](const Twins& part) {
      return Powers{std::max(0.0, part.signal()) / probed_shapes, part.noise() / probed_shapes};
    };
    const System& system = player_.loop().system();
    Probe probe{amplitude, powers(twins)};
    std::size_t first = 0;
    for (const Sensor& sensor : system.sensors) {
      probe.sensors.push_back(powers(twins.part(system.slope_count(), first, sensor.slope_count())));
      first += sensor.slope_count();
    }
    return probe;
  }

  /// By how much the worst sensor's response at the larger amplitude surely falls short of proportion. Noise alone
  /// gives 0.
  [[nodiscard]] double shortfall(const Probe& smaller, const Probe& larger) const {
    double worst = 0;
    for (std::size_t s = 0; s < smaller.sensors.size(); ++s) {
      const auto [signal, noise] = smaller.sensors[s];
      if (signal <= noise) continue;
      const auto values = static_cast<double>(probed_shapes * player_.loop().system().sensors[s].slope_count());
      const double growth = std::sqrt(larger.sensors[s].signal / signal) * smaller.amplitude / larger.amplitude;
      worst = std::max(worst, 1 - growth - 2 * std::sqrt(noise / (signal * values)));
    }
    return worst;
  }

 private:
  Player& player_;
  const Patterns& patterns_;
  std::string name_;
  Timing timing_;
  std::size_t choices_;
};

}  // namespace

Probe probe_amplitude(Player& player, const Patterns& patterns, const std::string& name, const Timing& timing,
                      double start, std::optional<double> given) {
  const Prober prober(player, patterns, name, timing);
  Probe chosen = prober.measure(given.value_or(std::min(start, patterns.safe_amplitude())));
  Probe half = prober.measure(chosen.amplitude / 2);
  if (given) {
    if (const double shortfall = prober.shortfall(half, chosen); shortfall > 2 * most_shortfall) {
      player.loop().listener().warn(
          fmt::format("an amplitude of {:g} is beyond the linear range for {}: the response is {:.0f}% short of twice "
                      "that at half of it",
                      *given, name, 100 * shortfall));
    }
    return chosen;
  }
  int halvings = 0;
  for (; prober.shortfall(half, chosen) > most_shortfall; ++halvings) {
    if (halvings == most_halvings) {
      throw Error(fmt::format("the slopes do not follow {} in proportion at any amplitude", name),
                  "check that the sensor is near its working point, or give --amplitude");
    }
    chosen = std::exchange(half, prober.measure(half.amplitude / 2));
  }
  // Slopes without noise are still rounded, so they too gain from more.
  const auto wants_more = [](const Powers& powers) {
    return powers.noise == 0 || powers.signal < ample_signal * powers.noise;
  };
  while (halvings == 0 && chosen.amplitude < patterns.safe_amplitude() &&
         std::ranges::any_of(chosen.sensors, wants_more)) {
    const Probe twice = prober.measure(std::min(2 * chosen.amplitude, patterns.safe_amplitude()));
    if (prober.shortfall(chosen, twice) > most_shortfall) break;
    chosen = twice;
  }
  return chosen;
}

}  // namespace tau0::calibration
