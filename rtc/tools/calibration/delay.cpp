// The loop's delay and each mirror's settling, from the step response of the slopes. It is the first thing to move a
// mirror, so it also finds out whether the mirror moves, and roughly how far it has to.
#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/slow_sensors.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t first_hold = 10;
constexpr std::size_t longest_hold = 160;
constexpr std::size_t steps_per_sequence = 8;
constexpr double clear_signal = 36;  // Times the noise of one step, in sums of squares.
constexpr double settled_within = 0.02;

/// The slopes after a step, less those before it, as if it had been from pull to push.
struct StepEdge {
  std::vector<std::vector<float>> changes;  ///< For each frame from the step's own; empty for one that was lost.
  std::vector<float> end;
};

std::optional<StepEdge> edge_at(const SequenceRecord& record, std::size_t row, std::size_t hold, double factor) {
  if (record.slopes[row].empty()) return std::nullopt;
  for (std::size_t at = row - hold / 2; at < row + hold; ++at) {
    if (!record.is_commanded[at]) return std::nullopt;
  }
  StepEdge edge{std::vector<std::vector<float>>(hold + 1), std::vector<float>(record.slopes[row].size())};
  float ends = 0;
  for (std::size_t frame = 1; frame <= hold; ++frame) {
    if (record.slopes[row + frame].empty()) continue;
    std::vector<float>& change = edge.changes[frame];
    change.resize(edge.end.size());
    add_scaled(change, record.slopes[row + frame], factor);
    add_scaled(change, record.slopes[row], -factor);
    if (4 * frame <= 3 * hold) continue;
    add_scaled(edge.end, change, 1);
    ++ends;
  }
  if (ends == 0) return std::nullopt;
  for (float& value : edge.end) value /= ends;
  return edge;
}

struct Steps {
  std::optional<StepEdge> from_rest;
  std::vector<StepEdge> edges;
  std::vector<float> sum;  ///< Of the edges' ends.

  /// Along the other edges' mean end, which shares no noise with this one.
  [[nodiscard]] double along_others(const StepEdge& edge, std::span<const float> change) const {
    return (dot(change, sum) - dot(change, edge.end)) / static_cast<double>(edges.size() - 1);
  }
  [[nodiscard]] double signal() const {
    double total = 0;
    for (const StepEdge& edge : edges) total += along_others(edge, edge.end);
    return total / static_cast<double>(edges.size());
  }
  [[nodiscard]] bool stands_out(double ratio) const {
    double total = 0;
    for (const StepEdge& edge : edges) total += dot(edge.end, edge.end);
    return signal() > 0 && signal() > ratio * (total / static_cast<double>(edges.size()) - signal());
  }
  /// Whether each frame after a step has been seen often enough to tell its noise.
  [[nodiscard]] bool covers(std::size_t hold) const {
    for (std::size_t frame = 1; frame <= hold; ++frame) {
      if (std::ranges::count_if(edges, [&](const StepEdge& edge) { return !edge.changes[frame].empty(); }) < 2)
        return false;
    }
    return true;
  }
  /// A mirror that lags by more than the hold would seem quick, but for the first step.
  [[nodiscard]] bool responds_to_first_step() const {
    return dot(from_rest->end, sum) / static_cast<double>(edges.size()) > signal() / 2;
  }
};

/// Their exposures would pass for the mirror's delay.
void clear_slow_sensors(const System& system, SequenceRecord& record) {
  for (std::vector<float>& slopes : record.slopes) {
    for (std::size_t s = 0; !slopes.empty() && s < system.sensors.size(); ++s) {
      if (system.sensors[s].is_slow()) std::fill_n(&slopes[system.first_slope(s)], system.sensors[s].slope_count(), 0);
    }
  }
}

Steps play_steps(PokeSequencer& sequencer, std::span<const float> shape, std::size_t hold, std::size_t wanted,
                 bool has_slow_sensors) {
  std::vector<float> rows(hold * shape.size());
  for (std::size_t row = 0; row < (steps_per_sequence + 1) * hold; ++row) {
    for (const float value : shape) rows.push_back(row / hold % 2 == 0 ? value : -value);
  }
  Steps steps{.sum = std::vector<float>(sequencer.loop().system().slope_count())};
  for (int sequences = 0; steps.edges.size() < wanted || !steps.from_rest || !steps.covers(hold); ++sequences) {
    if (sequences == 20) sequencer.give_up();
    SequenceRecord record = sequencer.play(rows, 1);
    if (!has_slow_sensors) clear_slow_sensors(sequencer.loop().system(), record);
    if (!steps.from_rest) steps.from_rest = edge_at(record, hold, hold, 2);
    for (std::size_t step = 1; step <= steps_per_sequence; ++step) {
      auto edge = edge_at(record, (step + 1) * hold, hold, step % 2 == 0 ? 1 : -1);
      if (edge) add_scaled(steps.sum, steps.edges.emplace_back(std::move(*edge)).end, 1);
    }
  }
  return steps;
}

/// Nothing if the mirror has not settled well within the hold. The chart gets the response in either case.
std::optional<Delay> fit_steps(const Steps& steps, std::size_t hold, html::Chart& chart) {
  const double signal = steps.signal();
  std::vector<double> response{0};
  std::vector<double> errors;
  for (std::size_t frame = 1; frame <= hold; ++frame) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (const StepEdge& edge : steps.edges) {
      if (edge.changes[frame].empty()) continue;
      // As a share of this edge's own end, so that what scintillation or turbulence does to a whole edge drops out.
      const double share =
          steps.along_others(edge, edge.changes[frame]) / std::max(steps.along_others(edge, edge.end), signal / 2);
      ++count;
      sum += share;
      squares += share * share;
    }
    response.push_back(sum / count);
    errors.push_back(std::sqrt(std::max(0.0, squares - sum * sum / count) / (count * (count - 1))));
  }
  html::Trace trace;
  for (const double share : response) trace.points.emplace_back(trace.points.size(), share);
  chart.traces = {trace, html::Trace{html::Trace::Kind::dots, 0, trace.points}};
  const double error = lower_quantile(errors, 0.5);
  const double tolerance = std::clamp(4 * error, settled_within, 0.2);
  Delay delay{.timing = {1, hold + 1}};
  StepTiming& timing = delay.timing;
  while (std::abs(response[timing.settled - 1] - 1) <= tolerance) --timing.settled;
  while (timing.first_seen < timing.settled && std::abs(response[timing.first_seen]) <= tolerance) ++timing.first_seen;
  if (4 * timing.settled > 3 * hold || !steps.responds_to_first_step()) return std::nullopt;
  delay.step_response.assign(response.begin(), response.begin() + static_cast<std::ptrdiff_t>(timing.settled) + 1);
  // All frames share the noise of the one before the step, which would add up over a long wait.
  for (const double share : delay.step_response) delay.frames += std::abs(share) <= tolerance ? 1 : 1 - share;
  delay.error_frames = error * std::sqrt(static_cast<double>(timing.settled - timing.first_seen + 1));
  chart.rules = {html::Rule{true, delay.frames, fmt::format("a delay of {:.2f}", delay.frames)}};
  return delay;
}

/// The slow sensors count only if `lag` is theirs, and not 0. Nothing if steps up to `ceiling` do not show.
std::optional<Delay> search_delay(PokeSequencer& sequencer, const Patterns& patterns, const std::string& name,
                                  double size, double ceiling, std::size_t lag) {
  const RemoteLoop& loop = sequencer.loop();
  std::size_t hold = first_hold + 2 * lag;
  std::size_t wanted = steps_per_sequence / 2;
  std::vector<float> shape(loop.system().actuator_count());
  while (true) {
    loop.listener().progress(fmt::format("delay of {}: steps of ±{:.3g}", name, size), 0, 0);
    patterns.fill(0, size, shape);
    const Steps steps = play_steps(sequencer, shape, hold, wanted, lag > 0);
    const bool is_largest = size >= ceiling;
    const bool is_thorough = wanted > steps_per_sequence;
    if (steps.stands_out(is_thorough ? 0.2 : clear_signal)) {
      html::Chart chart{"Step response of " + name, html::Axis{"frames after the step"},
                        html::Axis{.title = "share of the step", .least = 1.2}};
      std::optional<Delay> delay = fit_steps(steps, hold, chart);
      loop.listener().picture.add(chart);
      if (delay) return delay->amplitude = size, delay;
      if (hold >= longest_hold + 2 * lag) {
        throw Error(
            fmt::format("mirror \"{}\" does not settle within {} frames of a step", name, 3 * hold / 4),
            "its delay may vary, or it may ring or creep: check its driver and its link, or lower the frame rate");
      }
      hold *= 2;
    } else if (!is_largest) {
      size = std::min(ceiling, size * (steps.stands_out(clear_signal / 4) ? 2 : 4));
    } else if (!is_thorough) {
      wanted = 3 * steps_per_sequence;
    } else {
      return std::nullopt;
    }
  }
}

Delay measure_delay(PokeSequencer& sequencer, std::size_t mirror, std::optional<double> amplitude) {
  const RemoteLoop& loop = sequencer.loop();
  const std::string& name = loop.system().mirrors[mirror].name;
  const Patterns patterns = Patterns::zonal(loop.system(), loop.stroke(), mirror, Method::hadamard);
  // A step that took several commands would add to the delay.
  const double ceiling =
      std::min({amplitude.value_or(patterns.safe_amplitude()), patterns.most_amplitude(), 0.499 * patterns.max_step()});
  const double size = amplitude ? ceiling : ceiling / 64;
  const std::size_t lag = poke_lag(loop);
  std::optional<Delay> delay = search_delay(sequencer, patterns, name, size, ceiling, 0);
  if (!delay && lag > 0) {
    delay = search_delay(sequencer, patterns, name, size, ceiling, lag);
    // The steps may all have met the exposures at one phase. At another, a shape shows sooner.
    if (delay) delay->timing.first_seen = 1;
  }
  if (!delay) {
    throw Error(fmt::format("mirror \"{}\" does not move: steps of ±{:.3g} do not show in the slopes", name, ceiling),
                "check its power, its sink, and that it is in the sensor's beam. If its limits allow too "
                "little to be seen, raise them");
  }
  delay->timing.settled += lag;
  return *delay;
}

}  // namespace

std::vector<Delay> measure_delays(PokeSequencer& sequencer, std::optional<double> amplitude) {
  RemoteLoop& loop = sequencer.loop();
  require_light(loop, poked_sensors(loop.system()));
  std::vector<Delay> delays;
  for (const Mirror& mirror : loop.system().mirrors) {
    const Delay& delay = delays.emplace_back(measure_delay(sequencer, delays.size(), amplitude));
    loop.listener().result(
        "delay",
        fmt::format("{}: {:.2f} ± {:.2f} frames, settled after {}; an integrator goes unstable at a gain of {:.2f}",
                    mirror.name, delay.frames, delay.error_frames, delay.settled_frames(),
                    critical_gain(delay.frames)));
  }
  return delays;
}

StepTiming slowest_timing(std::span<const Delay> delays) {
  StepTiming timing = delays.front().timing;
  for (const Delay& delay : delays) {
    timing.first_seen = std::min(timing.first_seen, delay.timing.first_seen);
    timing.settled = std::max(timing.settled, delay.timing.settled);
  }
  return timing;
}

double critical_gain(double delay_frames) {
  return 2 * std::sin(std::numbers::pi / (4 * std::max(delay_frames, 1.0) - 2));
}

}  // namespace tau0::calibration
