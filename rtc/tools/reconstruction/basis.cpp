#include "rtc/tools/reconstruction/basis.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::reconstruction {
namespace {

double squared_distance(const ActuatorPosition& a, const ActuatorPosition& b) {
  return a.mirror == b.mirror ? (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y) : HUGE_VAL;
}

/// LAPACK leaves the sign open. Here the last of the large values is positive.
double sign_of(std::span<const double> mode) {
  const auto [lowest, highest] = std::ranges::minmax(mode);
  const double large = 0.4 * std::max(-lowest, highest);
  return std::copysign(1.0, *std::find_if(mode.rbegin(), mode.rend(), [&](double v) { return std::abs(v) > large; }));
}

}  // namespace

algebra::Dense karhunen_loeve(std::span<const ActuatorPosition> positions) {
  struct Mode {
    double variance;
    std::size_t mirror;
    std::size_t rank;
  };
  std::vector<std::vector<std::size_t>> members;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    members.resize(std::max(members.size(), positions[i].mirror + 1));
    members[positions[i].mirror].push_back(i);
  }
  std::vector<algebra::Eigensystem> mirrors;
  std::vector<Mode> order;
  for (std::size_t mirror = 0; mirror < members.size(); ++mirror) {
    std::vector<Xy> points;
    for (const std::size_t i : members[mirror]) points.push_back({positions[i].x, positions[i].y});
    mirrors.push_back(algebra::eigensystem(kolmogorov_covariance(points, 1 + 1e-6)));
    for (std::size_t rank = 0; rank + 1 < members[mirror].size(); ++rank)
      order.push_back({mirrors.back().values[rank], mirror, rank});
  }
  std::ranges::stable_sort(order, std::ranges::greater{}, &Mode::variance);

  algebra::Dense modes(order.size(), positions.size());
  for (std::size_t row = 0; row < order.size(); ++row) {
    const auto mode = mirrors[order[row].mirror].vectors.row(order[row].rank);
    const double sign = sign_of(mode);
    for (std::size_t i = 0; i < mode.size(); ++i) modes(row, members[order[row].mirror][i]) = sign * mode[i];
  }
  return modes;
}

void keep_first(algebra::Dense& modes, std::optional<std::size_t> count) {
  if (modes.empty()) throw InputError("the basis has no modes: a mirror needs two live actuators to have one");
  if (count > modes.rows)
    throw InputError(fmt::format("{} modes are too many: the basis has {}", *count, modes.rows), "keep fewer");
  modes.resize_rows(count.value_or(modes.rows));
}

algebra::Dense slaving(std::span<const ActuatorPosition> positions, std::span<const std::size_t> masters) {
  constexpr double squared_reach = 2.1;  // Of the least squared distance: a grid's diagonal neighbours are within it.
  algebra::Dense weights(masters.size(), positions.size());
  std::vector<double> distances(masters.size());
  for (std::size_t i = 0; i < positions.size(); ++i) {
    for (std::size_t k = 0; k < masters.size(); ++k)
      distances[k] = squared_distance(positions[i], positions[masters[k]]);
    const double nearest = std::ranges::min(distances);
    if (!std::isfinite(nearest)) continue;
    const auto weight = [&](double distance) {
      if (distance > squared_reach * nearest) return 0.0;
      return distance == 0 ? 1 : nearest / distance;
    };
    const double total = std::transform_reduce(distances.begin(), distances.end(), 0.0, std::plus{}, weight);
    for (std::size_t k = 0; k < masters.size(); ++k) weights(k, i) = weight(distances[k]) / total;
  }
  return weights;
}

}  // namespace tau0::reconstruction
