#include "sim/optics/lenslets.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "rtc/base/error.hpp"

namespace tau0::sim {
namespace {

/// Which column, or row, of the grid each window is in. A gap of several pitches has lenslets without a window.
std::vector<std::size_t> lines_of(const Sensor& sensor, std::int32_t Point::*axis) {
  std::set<std::int32_t> distinct;
  for (const Point& subaperture : sensor.subapertures) distinct.insert(subaperture.*axis);
  const std::vector<std::int32_t> places(distinct.begin(), distinct.end());
  std::vector<double> gaps;
  for (std::size_t i = 1; i < places.size(); ++i) {
    if (places[i] - places[i - 1] > sensor.window / 4.0) gaps.push_back(places[i] - places[i - 1]);
  }
  std::ranges::sort(gaps);
  const double pitch = gaps.empty() ? sensor.window : gaps[(gaps.size() - 1) / 2];
  std::vector<std::size_t> line_at(sensor.width + sensor.height);
  for (std::size_t i = 1; i < places.size(); ++i) {
    line_at[static_cast<std::size_t>(places[i])] =
        line_at[static_cast<std::size_t>(places[i - 1])] +
        static_cast<std::size_t>(std::lround((places[i] - places[i - 1]) / pitch));
  }
  std::vector<std::size_t> lines;
  lines.reserve(sensor.subapertures.size());
  for (const Point& subaperture : sensor.subapertures)
    lines.push_back(line_at[static_cast<std::size_t>(subaperture.*axis)]);
  return lines;
}

}  // namespace

std::vector<std::vector<Lenslet>> find_lenslets(const Sensor& sensor, std::span<const float> gains) {
  const std::vector<std::size_t> columns = lines_of(sensor, &Point::x);
  const std::vector<std::size_t> rows = lines_of(sensor, &Point::y);
  const std::size_t width = std::ranges::max(columns) + 1;
  const std::size_t height = std::ranges::max(rows) + 1;
  std::vector<std::vector<Lenslet>> lenslets(std::max(width, height));
  for (std::size_t w = 0; w < columns.size(); ++w) {
    std::vector<Lenslet>& row = lenslets[rows[w] + (lenslets.size() - height) / 2];
    const std::size_t column = columns[w] + (lenslets.size() - width) / 2;
    if (std::ranges::find(row, column, &Lenslet::column) != row.end()) {
      throw InputError(fmt::format("the windows of \"{}\" do not lie in rows and columns, so the simulator cannot tell "
                                   "which part of the pupil window {} sees",
                                   sensor.name, w),
                       R"(simulate it with "grid" in place of "corners")");
    }
    row.push_back({column, sensor.subapertures[w], gains.empty() ? 1 : gains[w]});
  }
  return lenslets;
}

}  // namespace tau0::sim
