#include "rtc/tools/geometry/metadata.hpp"

namespace tau0::geometry {
namespace {

constexpr int most_metadata_lines = 4;
constexpr int least_rough_steps = 8;  // A counter or a few hot pixels make fewer, and are masked one by one.

/// For each row, the step from one pixel to the next that this share of its steps stay below.
Image row_roughness(const Image& frame, double share) {
  Image roughness(1, frame.height);
  for (int y = 0; y < frame.height; ++y) {
    std::vector<float> steps;
    for (int x = 1; x < frame.width; ++x) steps.push_back(std::abs(frame.at(x, y) - frame.at(x - 1, y)));
    roughness.at(0, y) = quantile(std::move(steps), share);
  }
  return roughness;
}

std::array<int, 2> rows_between_metadata(const Image& frame) {
  std::array rows{0, frame.height};
  const int depth = std::min(most_metadata_lines, frame.height / 6);
  for (const double share : {0.3, std::max(0.3, 1 - static_cast<double>(least_rough_steps) / frame.width)}) {
    const Image roughness = row_roughness(frame, share);
    const float within = *std::max_element(roughness.values.begin() + depth, roughness.values.end() - depth);
    // Where dark pixels show no noise, a few counts are no evidence.
    const float limit = 4 * (within > 0 ? within : std::max(4.0F, contrast_of(frame) / 50));
    for (int y = 0; y < depth; ++y) {
      const int from_end = frame.height - 1 - y;
      if (roughness.at(0, y) > limit) rows[0] = std::max(rows[0], y + 1);
      if (roughness.at(0, from_end) > limit) rows[1] = std::min(rows[1], from_end);
    }
  }
  return rows;
}

}  // namespace

Image ImagingArea::cut_from(const Image& image) const {
  Image part(columns[1] - columns[0], rows[1] - rows[0]);
  part.each_pixel([&](int x, int y) { part.at(x, y) = image.at(columns[0] + x, rows[0] + y); });
  return part;
}

ImagingArea find_imaging_area(const Image& frame) {
  return {rows_between_metadata(transposed(frame)), rows_between_metadata(frame)};
}

}  // namespace tau0::geometry
