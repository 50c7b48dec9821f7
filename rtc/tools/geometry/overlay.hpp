// A frame, enlarged, with what was found in it drawn on top. Row 0 is at the top.
#pragma once

#include "rtc/formats/arrays/png.hpp"
#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

constexpr Rgb green{0, 220, 80};
constexpr Rgb red{255, 40, 40};
constexpr Rgb orange{255, 170, 0};

class Overlay {
 public:
  explicit Overlay(const Image& image);

  void draw_cross(Position centre, Rgb colour);
  void draw_box(Point corner, int side, Rgb colour);
  /// Round the pixels that are not 0 in a mask whose first pixel is at `corner`.
  void draw_outline(const Image& mask, Point corner, Rgb colour);
  void write(const std::filesystem::path& path) const;

 private:
  /// In the picture's pixels, and clipped to it.
  void fill(int left, int top, int width, int height, Rgb colour);

  int zoom_;
  int width_;
  int height_;
  std::vector<Rgb> pixels_;
};

}  // namespace tau0::geometry
