// A Shack-Hartmann's map of subapertures, and the slopes that are stored as such maps, with the unused cells too.
#pragma once

#include "rtc/tools/analysis/outside_telemetry.hpp"

namespace tau0::analysis {

class SubapertureMap {
 public:
  /// From a mask, or from an index map that counts from 0 or from 1.
  explicit SubapertureMap(ArrayFile& file);

  [[nodiscard]] std::size_t slope_count() const noexcept { return 2 * cells_.size(); }
  /// Each subaperture's column and row. Throws InputError unless there are so many.
  [[nodiscard]] std::vector<Point> points(std::size_t subapertures) const;
  /// Whether these axes are maps of x and of y, perhaps flattened, and no list of the slopes.
  [[nodiscard]] bool is_in(const Shape& axes) const;
  /// Where such axes of a file have each x slope and then each y. `rows` has some of their values. Throws InputError
  /// if its empty cells contradict the map, or do not tell how it was flattened.
  [[nodiscard]] std::vector<std::size_t> places_in(const ArrayFile& file, const Shape& axes,
                                                   const algebra::Dense& rows) const;

 private:
  struct Layout;
  [[nodiscard]] std::vector<Layout> layouts_of(const Shape& axes) const;

  std::string name_;
  Shape shape_;
  std::vector<std::size_t> cells_;
};

}  // namespace tau0::analysis
