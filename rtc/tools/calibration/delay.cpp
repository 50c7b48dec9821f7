#include "rtc/tools/calibration/delay.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "rtc/tools/calibration/patterns.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t usual_hold = 10;
constexpr std::size_t longest_hold = 160;
constexpr std::size_t steps_in_a_take = 8;
constexpr double clear_signal = 36;  // Times the noise of one step, in sums of squares.
constexpr double settled_within = 0.02;

/// The slopes after a step, less those before it, as if it had been from pull to push.
struct Edge {
  std::vector<std::vector<float>> course;  ///< For each frame from the step's own; empty for one that was lost.
  std::vector<float> end;
};

std::optional<Edge> edge_at(const Take& take, std::size_t row, std::size_t hold, double factor) {
  if (take.slopes[row].empty()) return std::nullopt;
  for (std::size_t at = row - hold / 2; at < row + hold; ++at) {
    if (!take.is_commanded[at]) return std::nullopt;
  }
  Edge edge{std::vector<std::vector<float>>(hold + 1), std::vector<float>(take.slopes[row].size())};
  float ends = 0;
  for (std::size_t frame = 1; frame <= hold; ++frame) {
    if (take.slopes[row + frame].empty()) continue;
    std::vector<float>& change = edge.course[frame];
    change.resize(edge.end.size());
    add_scaled(change, take.slopes[row + frame], factor);
    add_scaled(change, take.slopes[row], -factor);
    if (4 * frame <= 3 * hold) continue;
    add_scaled(edge.end, change, 1);
    ++ends;
  }
  if (ends == 0) return std::nullopt;
  for (float& value : edge.end) value /= ends;
  return edge;
}

struct Steps {
  std::vector<Edge> from_rest;
  std::vector<Edge> edges;
  std::vector<float> sum;  ///< Of the edges' ends.

  /// Along the other edges' mean end, which shares no noise with this one.
  [[nodiscard]] double along_others(const Edge& edge, std::span<const float> change) const {
    return (dot(change, sum) - dot(change, edge.end)) / static_cast<double>(edges.size() - 1);
  }
  [[nodiscard]] double signal() const {
    double total = 0;
    for (const Edge& edge : edges) total += along_others(edge, edge.end);
    return total / static_cast<double>(edges.size());
  }
  [[nodiscard]] bool stands_out(double ratio) const {
    double total = 0;
    for (const Edge& edge : edges) total += dot(edge.end, edge.end);
    return signal() > 0 && signal() > ratio * (total / static_cast<double>(edges.size()) - signal());
  }
  /// Whether each frame after a step has been seen often enough to tell its noise.
  [[nodiscard]] bool covers(std::size_t hold) const {
    for (std::size_t frame = 1; frame <= hold; ++frame) {
      if (std::ranges::count_if(edges, [&](const Edge& edge) { return !edge.course[frame].empty(); }) < 2) return false;
    }
    return true;
  }
  /// A mirror that lags by more than the hold would seem quick, but for the first step.
  [[nodiscard]] bool answers_the_first() const {
    return dot(from_rest.front().end, sum) / static_cast<double>(edges.size()) > signal() / 2;
  }
};

Steps play_steps(Player& player, std::span<const float> shape, std::size_t hold, std::size_t wanted) {
  std::vector<float> rows(hold * shape.size());
  for (std::size_t row = 0; row < (steps_in_a_take + 1) * hold; ++row) {
    for (const float value : shape) rows.push_back(row / hold % 2 == 0 ? value : -value);
  }
  Steps steps{.sum = std::vector<float>(player.loop().system().slope_count())};
  for (int takes = 0; steps.edges.size() < wanted || steps.from_rest.empty() || !steps.covers(hold); ++takes) {
    if (takes == 20) player.give_up();
    const Take take = player.play(rows, 1);
    if (auto edge = edge_at(take, hold, hold, 2)) steps.from_rest.push_back(std::move(*edge));
    for (std::size_t step = 1; step <= steps_in_a_take; ++step) {
      auto edge = edge_at(take, (step + 1) * hold, hold, step % 2 == 0 ? 1 : -1);
      if (edge) add_scaled(steps.sum, steps.edges.emplace_back(std::move(*edge)).end, 1);
    }
  }
  return steps;
}

/// Nothing if the mirror has not settled well within the hold.
std::optional<Delay> fit_steps(const Steps& steps, std::size_t hold) {
  const double signal = steps.signal();
  std::vector<double> response{0};
  std::vector<double> errors;
  for (std::size_t frame = 1; frame <= hold; ++frame) {
    double count = 0;
    double sum = 0;
    double squares = 0;
    for (const Edge& edge : steps.edges) {
      if (edge.course[frame].empty()) continue;
      // As a share of this edge's own end, so that what the light or the air does to a whole edge drops out.
      const double share =
          steps.along_others(edge, edge.course[frame]) / std::max(steps.along_others(edge, edge.end), signal / 2);
      ++count;
      sum += share;
      squares += share * share;
    }
    response.push_back(sum / count);
    errors.push_back(std::sqrt(std::max(0.0, squares - sum * sum / count) / (count * (count - 1))));
  }
  const double error = quantile(errors, 0.5);
  const double tolerance = std::clamp(4 * error, settled_within, 0.2);
  Delay delay{.timing = {1, hold + 1}};
  Timing& timing = delay.timing;
  while (std::abs(response[timing.settled - 1] - 1) <= tolerance) --timing.settled;
  while (timing.first_seen < timing.settled && std::abs(response[timing.first_seen]) <= tolerance) ++timing.first_seen;
  if (4 * timing.settled > 3 * hold || !steps.answers_the_first()) return std::nullopt;
  delay.step_response.assign(response.begin(), response.begin() + static_cast<std::ptrdiff_t>(timing.settled) + 1);
  // All frames share the noise of the one before the step, which would add up over a long wait.
  for (const double share : delay.step_response) delay.frames += std::abs(share) <= tolerance ? 1 : 1 - share;
  delay.error_frames = error * std::sqrt(static_cast<double>(timing.settled - timing.first_seen + 1));
  return delay;
}

}  // namespace

Delay measure_delay(Player& player, std::size_t mirror, std::optional<double> amplitude) {
  const RemoteLoop& loop = player.loop();
  const std::string& name = loop.system().mirrors[mirror].name;
  const Patterns patterns = Patterns::zonal(loop.system(), loop.stroke(), mirror, Method::hadamard);
  // A step that took several commands would add to the delay.
  const double ceiling = std::min({amplitude.value_or(patterns.safe_amplitude()), patterns.most_amplitude(),
                                   0.499 * loop.stroke().max_step[loop.system().first_actuator(mirror)]});
  double size = amplitude ? ceiling : ceiling / 64;
  std::size_t hold = usual_hold;
  std::size_t wanted = steps_in_a_take / 2;
  std::vector<float> shape(loop.system().actuator_count());
  while (true) {
    loop.listener().progress(fmt::format("delay of {}: steps of ±{:.3g}", name, size), 0, 0);
    patterns.fill(0, size, shape);
    const Steps steps = play_steps(player, shape, hold, wanted);
    const bool is_largest = size >= ceiling;
    const bool is_thorough = wanted > steps_in_a_take;
    if (steps.stands_out(is_thorough ? 0.2 : clear_signal)) {
      if (auto delay = fit_steps(steps, hold)) return delay->amplitude = size, *delay;
      if (hold >= longest_hold) {
        throw Error(
            fmt::format("mirror \"{}\" does not settle within {} frames of a step", name, 3 * hold / 4),
            "its delay may vary, or it may ring or creep: check its driver and its link, or lower the frame rate");
      }
      hold *= 2;
    } else if (!is_largest) {
      size = std::min(ceiling, size * (steps.stands_out(clear_signal / 4) ? 2 : 4));
    } else if (!is_thorough) {
      wanted = 3 * steps_in_a_take;
    } else {
      throw Error(fmt::format("mirror \"{}\" does not move: steps of ±{:.3g} do not show in the slopes", name, size),
                  "check its power, its sink, and that it is in the sensor's beam. If limit or max_step allows too "
                  "little to be seen, raise it");
    }
  }
}

Timing slowest_timing(std::span<const Delay> delays) {
  Timing timing = delays.front().timing;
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
