// The lines along a frame's edges in which a camera sends a header or a trailer instead of pixels.
#pragma once

#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

/// The part of a frame between such lines.
struct ImagingArea {
  std::array<int, 2> columns{};  ///< The first, and the end.
  std::array<int, 2> rows{};

  [[nodiscard]] bool has(int x, int y) const noexcept {
    return x >= columns[0] && x < columns[1] && y >= rows[0] && y < rows[1];
  }
  [[nodiscard]] Image cut_from(const Image& image) const;
};

/// Up to four lines on each side are metadata if they are far rougher than any line within: all along, or for a few
/// words.
ImagingArea find_imaging_area(const Image& frame);

}  // namespace tau0::geometry
