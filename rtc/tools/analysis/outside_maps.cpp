#include "rtc/tools/analysis/outside_maps.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/ranges.hpp"

namespace tau0::analysis {

/// The steps from a stored slope to the next.
struct SubapertureMap::Layout {
  std::size_t axis, row, column;
};

SubapertureMap::SubapertureMap(ArrayFile& file) : name_(file.name()), shape_(squeezed(file.shape())) {
  if (shape_.size() != 2 || std::ranges::max(shape_) > most_map_side)
    throw InputError(
        fmt::format("{} is {}, but needs to be a map of up to {} a side", name_, describe(shape_), most_map_side));
  const std::vector<float> map = file.read_all<float>();
  const bool is_mask = std::ranges::none_of(map, [](float value) { return value > 1; });
  const float least = is_mask || std::ranges::count(map, 0.0F) != 1 ? 1 : 0;
  cells_ = indices_below(map.size());
  std::erase_if(cells_, [&](std::size_t cell) { return !(map[cell] >= least); });
  std::ranges::stable_sort(cells_, {}, [&](std::size_t cell) { return map[cell]; });
}

std::vector<Point> SubapertureMap::points(std::size_t subapertures) const {
  if (cells_.size() != subapertures)
    throw InputError(
        fmt::format("{} has {} subapertures, but the slopes are of {}", name_, cells_.size(), subapertures));
  return mapped(cells_, [&](std::size_t cell) {
    return Point{static_cast<std::int32_t>(cell % shape_[1]), static_cast<std::int32_t>(cell / shape_[1])};
  });
}

std::vector<SubapertureMap::Layout> SubapertureMap::layouts_of(const Shape& axes) const {
  const std::size_t height = shape_[0];
  const std::size_t width = shape_[1];
  const std::size_t size = height * width;
  const Layout planes{size, width, 1};
  const Layout pairs{1, 2 * width, 2};
  const Layout halves{width, 2 * width, 1};
  const Layout planes_by_columns{size, 1, height};
  if (cells_.empty()) return {};
  if (axes == Shape{2, height, width} || axes == Shape{2 * height, width}) return {planes};
  if (axes == Shape{height, width, 2}) return {pairs};
  if (axes == Shape{height, 2 * width}) return {halves};
  if (cells_.size() == size) return {};
  if (axes == Shape{2, size}) return {planes, planes_by_columns};
  if (axes == Shape{size, 2}) return {pairs, {1, 2, 2 * height}};
  if (axes == Shape{2 * size}) return {planes, pairs, halves, planes_by_columns};
  return {};
}

bool SubapertureMap::is_in(const Shape& axes) const {
  return !layouts_of(squeezed(axes)).empty();
}

// A symmetric mask fits by rows and by columns alike. The slopes' correlations then tell that, as they do for a list.
std::vector<std::size_t> SubapertureMap::places_in(const ArrayFile& file, const Shape& axes,
                                                   const algebra::Dense& rows) const {
  std::vector<std::size_t> is_filled(rows.columns);
  for (std::size_t i = 0; i < rows.values.size(); ++i) {
    if (std::abs(rows.values[i]) > 0) is_filled[i % rows.columns] = 1;
  }
  const std::size_t filled = std::reduce(is_filled.begin(), is_filled.end());
  const std::vector<Layout> layouts = layouts_of(squeezed(axes));
  for (const Layout& steps : layouts) {
    std::vector<std::size_t> places;
    std::size_t inside = 0;
    for (std::size_t axis = 0; axis < 2; ++axis) {
      for (const std::size_t cell : cells_) {
        places.push_back(axis * steps.axis + cell / shape_[1] * steps.row + cell % shape_[1] * steps.column);
        inside += is_filled[places.back()];
      }
    }
    // A subaperture may be dead, or a sensor may have values for the unlit ones; but a turned map looks like both.
    const bool may_be_meant = inside == places.size() || filled - inside == rows.columns - places.size();
    if (layouts.size() == 1 ? inside == filled || may_be_meant : inside == filled && filled > 0) return places;
  }
  if (layouts.size() == 1) {
    throw InputError(fmt::format("{} has values in some cells that {} leaves out, and none in some that it marks",
                                 file.name(), name_),
                     "the map of subapertures may be another sensor's, or turned or shifted against the slopes");
  }
  throw InputError(
      fmt::format("{} is {}, which is flattened maps of {}, but its empty cells do not tell in which order",
                  file.name(), describe(file.shape()), describe(shape_)),
      fmt::format("reshape the slopes to 2 × {}, or save only those that {} marks", describe(shape_), name_));
}

}  // namespace tau0::analysis
