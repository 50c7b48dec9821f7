#include "rtc/tools/reconstruction/influence_rings.hpp"

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::reconstruction {
namespace {

using Lists = std::vector<std::vector<std::size_t>>;

/// The slopes that stand out, and have at least half the response of the largest that does.
std::vector<std::size_t> core_of(const NoiseModel& model, std::size_t column) {
  const auto size = [&](std::size_t slope) { return std::abs(model.residual(column, slope)); };
  std::vector<std::size_t> core;
  for (std::size_t slope = 0; slope < model.slopes(); ++slope) {
    if (model.stands_out(column, slope)) core.push_back(slope);
  }
  if (core.empty()) return core;
  const float peak = size(std::ranges::max(core, {}, size));
  std::erase_if(core, [&](std::size_t slope) { return size(slope) < peak / 2; });
  return core;
}

struct Graph {
  Lists slopes_of;
  Lists columns_of;

  void link(std::size_t column, std::size_t slope) {
    slopes_of[column].push_back(slope);
    columns_of[slope].push_back(column);
  }
};

Graph link_neighbours(const NoiseModel& model, const Lists& cores) {
  // A tip-tilt mirror would make neighbours of all slopes.
  const std::size_t widest = 4 * median(mapped(cores, [](const auto& core) { return core.size(); }));
  std::vector<std::size_t> narrow = indices_below(cores.size());
  std::erase_if(narrow, [&](std::size_t column) { return cores[column].size() > widest; });
  Graph graph{Lists(model.columns()), Lists(model.slopes())};
  for (const std::size_t column : narrow) {
    for (const std::size_t slope : cores[column]) graph.link(column, slope);
  }
  // A slope of low gain is in no core, and the cores of actuators amid their subapertures do not overlap.
  constexpr std::size_t nearest_actuators = 4;
  for (std::size_t slope = 0; slope < model.slopes(); ++slope) {
    std::vector<std::size_t> seen = narrow;
    std::erase_if(seen, [&](std::size_t column) { return !model.stands_out(column, slope); });
    std::ranges::stable_sort(seen, {}, [&](std::size_t column) { return -std::abs(model.residual(column, slope)); });
    seen.resize(std::min(seen.size(), nearest_actuators));
    for (const std::size_t column : seen) graph.link(column, slope);
  }
  return graph;
}

/// A breadth-first search from the slopes of ring 0.
void number_rings(const Graph& graph, std::vector<std::size_t> queue, std::span<std::uint8_t> rings) {
  for (std::size_t slope = 0; slope < rings.size(); ++slope)
    rings[slope] = graph.columns_of[slope].empty() ? 0 : outermost_ring;
  for (const std::size_t slope : queue) rings[slope] = 0;
  std::vector<bool> is_visited(graph.slopes_of.size());
  for (std::size_t next = 0; next < queue.size() && rings[queue[next]] + 1 < outermost_ring; ++next) {
    for (const std::size_t column : graph.columns_of[queue[next]]) {
      if (is_visited[column]) continue;
      is_visited[column] = true;
      for (const std::size_t slope : graph.slopes_of[column]) {
        if (rings[slope] != outermost_ring) continue;
        rings[slope] = static_cast<std::uint8_t>(rings[queue[next]] + 1);
        queue.push_back(slope);
      }
    }
  }
}

}  // namespace

Entries<std::uint8_t> influence_rings(const NoiseModel& model) {
  const Lists cores = mapped(indices_below(model.columns()), [&](std::size_t c) { return core_of(model, c); });
  const Graph graph = link_neighbours(model, cores);
  Entries<std::uint8_t> rings(model.columns() * model.slopes());
  for (std::size_t c = 0; c < model.columns(); ++c) {
    if (!cores[c].empty()) number_rings(graph, cores[c], std::span(rings).subspan(model.index(c, 0), model.slopes()));
  }
  return rings;
}

}  // namespace tau0::reconstruction
