#include "rtc/tools/analysis/lenslets.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::analysis {
namespace {

constexpr int least_across = 6;

double pitch_px(const std::vector<Point>& subapertures) {
  // A fractional pitch gives gaps of two sizes, so take their mean.
  std::vector<double> nearest(subapertures.size(), HUGE_VAL);
  for (std::size_t i = 0; i < subapertures.size(); ++i) {
    for (const Point& other : subapertures) {
      const int gap = other.x - subapertures[i].x;
      if (gap > 2 * std::abs(other.y - subapertures[i].y)) nearest[i] = std::min<double>(nearest[i], gap);
    }
  }
  const double typical = median(nearest);
  double sum = 0;
  double count = 0;
  for (const double gap : nearest) {
    if (std::abs(gap - typical) > 1) continue;
    sum += gap;
    ++count;
  }
  return sum / count;
}

}  // namespace

Lenslets::Lenslets(const Loop& loop, const Optics& optics, std::size_t index)
    : sensor(index),
      first_slope(loop.system.first_slope(index)),
      star(optics.sensors[index].star),
      pixel_rad(optics.sensors[index].pixel_arcsec * radians_per_arcsec),
      obstruction(optics.telescope.obstruction) {
  const Sensor& described = loop.system.sensors[index];
  const auto [left, right] = std::ranges::minmax(described.subapertures, {}, &Point::x);
  const auto [low, high] = std::ranges::minmax(described.subapertures, {}, &Point::y);
  double pitch = pitch_px(described.subapertures);
  const Xy steps{std::round((right.x - left.x) / pitch), std::round((high.y - low.y) / pitch)};
  if (!(std::min(steps.x, steps.y) + 1 >= least_across))
    throw InputError(fmt::format("sensor \"{}\" has fewer than {} windows across", described.name, least_across));
  across = static_cast<int>(std::max(steps.x, steps.y)) + 1;
  pitch = std::max(right.x - left.x, high.y - low.y) / (across - 1.0);
  side_m = optics.telescope.diameter_m / across;
  subapertures_.assign(static_cast<std::size_t>(across) * static_cast<std::size_t>(across), -1);
  for (const Point& subaperture : described.subapertures) {
    const Xy exact{(subaperture.x - left.x) / pitch + std::floor((across - 1 - steps.x) / 2),
                   (subaperture.y - low.y) / pitch + std::floor((across - 1 - steps.y) / 2)};
    const Point position{static_cast<int>(std::lround(exact.x)), static_cast<int>(std::lround(exact.y))};
    if (std::max(std::abs(exact.x - position.x), std::abs(exact.y - position.y)) > 0.4 || at(position.x, position.y) ||
        std::max(position.x, position.y) >= across)
      throw InputError(fmt::format("the windows of sensor \"{}\" do not lie in rows and columns", described.name));
    const int cell = position.y * across + position.x;
    subapertures_[static_cast<std::size_t>(cell)] = static_cast<std::int32_t>(positions.size());
    positions.push_back(position);
    lit.push_back(lit_share({static_cast<double>(position.x), static_cast<double>(position.y)}, 1));
  }
}

std::optional<std::uint32_t> Lenslets::at(int x, int y) const noexcept {
  if (std::min(x, y) < 0 || std::max(x, y) >= across) return std::nullopt;
  const int cell = y * across + x;
  const std::int32_t subaperture = subapertures_[static_cast<std::size_t>(cell)];
  return subaperture < 0 ? std::nullopt : std::optional(static_cast<std::uint32_t>(subaperture));
}

double Lenslets::lit_share(Xy corner, double side) const noexcept {
  return reconstruction::sampled_share(corner, side, side < 0.5 ? 4 : 16, [&](Xy point) {
    const double u = 2 * point.x / across - 1;
    const double v = 2 * point.y / across - 1;
    return u * u + v * v <= 1 && u * u + v * v >= obstruction * obstruction;
  });
}

bool Lenslets::is_like(const Lenslets& other) const noexcept {
  return subapertures_ == other.subapertures_ && star.altitude_m == other.star.altitude_m;
}

std::vector<Lenslets> find_lenslets(const Loop& loop) {
  refuse_if(loop.obstacles.lenslets);
  if (std::ranges::count(loop.system.sensors, SensorType::shack_hartmann, &Sensor::type) == 0)
    throw InputError("this needs a Shack-Hartmann sensor, and the loop has none");
  if (!loop.optics) throw InputError(missing_dimensions);
  std::vector<Lenslets> found;
  std::string refusal = "this needs a Shack-Hartmann sensor that has light and the loop's rate";
  for (std::size_t s = 0; s < loop.system.sensors.size(); ++s) {
    try {
      if (loop.system.sensors[s].type == SensorType::shack_hartmann && loop.is_analysed(s))
        found.emplace_back(loop, *loop.optics, s);
    } catch (const InputError& error) {
      refusal = error.what();
    }
  }
  if (found.empty()) throw InputError(refusal);
  std::ranges::stable_sort(found, std::greater{}, &Lenslets::count);
  return found;
}

}  // namespace tau0::analysis
