// Values of consecutive frames, a row for each.
#pragma once

#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::prediction {

struct Series {
  std::size_t width = 1;
  std::vector<float> values;

  [[nodiscard]] std::size_t frames() const noexcept { return values.size() / width; }
  [[nodiscard]] std::span<const float> rows(std::size_t first, std::size_t count = 1) const noexcept {
    return std::span(values).subspan(first * width, count * width);
  }
  [[nodiscard]] Series part(std::size_t first, std::size_t count) const {
    return {width, {rows(first, count).begin(), rows(first, count).end()}};
  }
  [[nodiscard]] algebra::Dense dense(std::size_t first, std::size_t count) const {
    algebra::Dense result(count, width);
    std::ranges::copy(rows(first, count), result.values.begin());
    return result;
  }
  /// Each frame times the transpose of this.
  [[nodiscard]] algebra::Dense times(const algebra::Dense& matrix) const {
    constexpr std::size_t together = 1024;
    algebra::Dense result(0, matrix.rows);
    for (std::size_t first = 0; first < frames(); first += together)
      result.append_rows(product(dense(first, std::min(together, frames() - first)), transposed(matrix)));
    return result;
  }
};

/// The oldest first, with gaps between them.
using Runs = std::vector<Series>;

inline std::size_t frames_of(const Runs& runs) noexcept {
  std::size_t frames = 0;
  for (const Series& run : runs) frames += run.frames();
  return frames;
}

}  // namespace tau0::prediction
