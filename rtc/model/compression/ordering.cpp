// An actuator responds most to the slopes around it. Those couplings make a sparse graph, and random values that have
// diffused over it for long are smooth functions of the true positions.
#include "rtc/model/compression/ordering.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "rtc/base/wide_vectors.hpp"

namespace tau0::compression {
namespace {

/// To a node of the graph: an actuator, or a slope, which are numbered behind the actuators.
struct Coupling {
  float weight = 0;
  std::uint32_t node = 0;
};

/// The strongest first.
using Couplings = std::array<Coupling, 8>;

void keep_if_strong(Couplings& kept, Coupling offered) {
  if (!(offered.weight > kept.back().weight)) return;
  std::size_t place = kept.size() - 1;
  for (; place > 0 && kept[place - 1].weight < offered.weight; --place) kept[place] = kept[place - 1];
  kept[place] = offered;
}

/// A weight is an entry's share of its actuator's response to that sensor, so units do not count.
std::vector<std::vector<Coupling>> coupling_graph(const System& system, const Matrix& matrix) {
  const auto actuators = static_cast<std::uint32_t>(matrix.outputs());
  std::vector<Couplings> strongest(actuators + matrix.slopes());
  std::vector<float> room(matrix.slopes());
  for (std::uint32_t a = 0; a < actuators; ++a) {
    std::span<const float> rest = matrix.rows(a, room);
    std::uint32_t node = actuators;
    for (const Sensor& sensor : system.sensors) {
      const std::span<const float> entries = rest.first(sensor.slope_count());
      rest = rest.subspan(entries.size());
      double total = 0;
      for (const double entry : entries) total += entry * entry;
      const double share = total > 0 ? 1 / total : 0;
      for (const double entry : entries) {
        const auto weight = static_cast<float>(entry * entry * share);
        keep_if_strong(strongest[a], {weight, node});
        keep_if_strong(strongest[node++], {weight, a});
      }
    }
  }
  std::vector<std::vector<Coupling>> graph(strongest.size());
  for (std::uint32_t node = 0; node < graph.size(); ++node) {
    for (const auto [weight, other] : strongest[node]) {
      if (!std::isnormal(weight)) continue;
      graph[node].push_back({weight, other});
      graph[other].push_back({weight, node});
    }
  }
  return graph;
}

/// Each node in turn moves to the mean of its neighbours.
TAU0_WIDE_VECTORS void diffuse(const std::vector<std::vector<Coupling>>& graph, std::vector<Position>& positions) {
  for (std::size_t node = 0; node < graph.size(); ++node) {
    Position sum{};
    float total = 0;
    for (const auto [weight, other] : graph[node]) {
#pragma GCC unroll 1  // Or it would not be vectorised along the axes.
      for (std::size_t axis = 0; axis < sum.size(); ++axis) sum[axis] += weight * positions[other][axis];
      total += weight;
    }
    if (total == 0) continue;
    for (std::size_t axis = 0; axis < sum.size(); ++axis) positions[node][axis] = sum[axis] / total;
  }
}

using Direction = std::array<double, Position().size()>;

double along(const Direction& direction, const Position& position) {
  return std::inner_product(direction.begin(), direction.end(), position.begin(), 0.0);
}

/// By power iteration.
Direction longest_axis(std::span<const std::uint32_t> members, std::span<const Position> positions) {
  Direction direction{1};
  for (int round = 0; round < 12; ++round) {
    double mean = 0;
    for (const std::uint32_t member : members) mean += along(direction, positions[member]);
    mean /= static_cast<double>(members.size());
    Direction next{};
    for (const std::uint32_t member : members) {
      const double offset = along(direction, positions[member]) - mean;
      for (std::size_t axis = 0; axis < next.size(); ++axis) next[axis] += offset * positions[member][axis];
    }
    const double length = std::sqrt(std::inner_product(next.begin(), next.end(), next.begin(), 0.0));
    if (!(length > 0)) break;
    for (std::size_t axis = 0; axis < next.size(); ++axis) direction[axis] = next[axis] / length;
  }
  return direction;
}

}  // namespace

Positions find_positions(const System& system, const Matrix& matrix) {
  const std::vector<std::vector<Coupling>> graph = coupling_graph(system, matrix);
  std::vector<Position> positions(graph.size());
  std::mt19937 random(1);
  for (Position& position : positions) {
    for (float& value : position) value = std::uniform_real_distribution<float>(-1, 1)(random);
  }
  // The steps that it takes to diffuse across a mirror grow with its area.
  const std::uint32_t steps = std::ranges::max(system.mirrors, {}, &Mirror::actuators).actuators / 10;
  for (std::uint32_t step = 0; step <= steps; ++step) diffuse(graph, positions);
  const auto first_slope = positions.begin() + static_cast<std::ptrdiff_t>(matrix.outputs());
  return {{positions.begin(), first_slope}, {first_slope, positions.end()}};
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the count.
Cluster bisect(std::span<std::uint32_t> order, Interval places, std::span<const Position> positions, Leaves leaves) {
  if (places.count <= leaves.most) return {places};
  const std::span<std::uint32_t> members = order.subspan(places.first, places.count);
  const Direction axis = longest_axis(members, positions);
  std::ranges::stable_sort(members, {}, [&](std::uint32_t member) { return along(axis, positions[member]); });
  const std::uint32_t half = divide_up(places.count, leaves.unit) / 2 * leaves.unit;
  Cluster cluster{places};
  for (const Interval part : {Interval{places.first, half}, Interval{places.first + half, places.count - half}})
    cluster.halves.push_back(bisect(order, part, positions, leaves));
  return cluster;
}

}  // namespace tau0::compression
