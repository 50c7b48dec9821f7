// A frame, enlarged, with what was found in it drawn on top. Row 0 is at the top.
#pragma once

#include "rtc/formats/arrays/png.hpp"
#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

constexpr int least_picture_side = 900;
constexpr int least_mark_side = 5;
constexpr Rgb green{0, 220, 80};
constexpr Rgb red{255, 40, 40};
constexpr Rgb orange{255, 170, 0};
constexpr Rgb blue{60, 140, 255};
constexpr Rgb magenta{255, 0, 255};

class Overlay {
 public:
  /// White is at least 60 times the noise above black, so that noise never looks like a pattern.
  Overlay(const Image& image, float noise)
      : zoom_((least_picture_side - 1) / std::max(image.width, image.height) + 1),
        width_(zoom_ * image.width),
        height_(zoom_ * image.height),
        pixels_(static_cast<std::size_t>(width_) * static_cast<std::size_t>(height_)) {
    const float black = quantile(image.values, 0.02);
    const float range = std::max(quantile(image.values, 0.997) - black, 60 * noise);
    image.each_pixel([&](int x, int y) {
      const float level = image.at(x, y) > black ? std::min((image.at(x, y) - black) / range, 1.0F) : 0;
      const auto grey = static_cast<std::uint8_t>(255 * std::sqrt(level));
      fill(x * zoom_, y * zoom_, zoom_, zoom_, {grey, grey, grey});
    });
  }

  /// Its middle is open, or it would hide whether there is a small spot.
  void draw_cross(Position centre, Rgb colour) {
    const int x = nearest_integer((centre.x + 0.5) * zoom_ - 0.5);
    const int y = nearest_integer((centre.y + 0.5) * zoom_ - 0.5);
    const int gap = std::clamp(zoom_ / 2, 1, 2) + 1;
    const int arm = std::clamp(zoom_ / 2, 3, 5);
    for (const int first : {1 - gap - arm, gap}) {
      fill(x + first, y, arm, 1, colour);
      fill(x, y + first, 1, arm, colour);
    }
  }

  /// Round the pixels that are not 0 in a mask whose first pixel is at `corner`.
  void draw_outline(const Image& mask, Point corner, Rgb colour) {
    const auto is_outside = [&](int x, int y) { return mask.at_or_zero(x, y) == 0; };
    mask.each_pixel([&](int x, int y) {
      if (is_outside(x, y)) return;
      const int left = (corner.x + x) * zoom_;
      const int top = (corner.y + y) * zoom_;
      if (is_outside(x - 1, y)) fill(left, top, 1, zoom_, colour);
      if (is_outside(x + 1, y)) fill(left + zoom_ - 1, top, 1, zoom_, colour);
      if (is_outside(x, y - 1)) fill(left, top, zoom_, 1, colour);
      if (is_outside(x, y + 1)) fill(left, top + zoom_ - 1, zoom_, 1, colour);
    });
  }

  /// Fills the pixels that are not 0 in a mask of the whole image, large enough to be seen.
  void draw_pixels(const Image& mask, Rgb colour) {
    const int rim = std::max(0, (least_mark_side - zoom_ + 1) / 2);
    mask.each_pixel([&](int x, int y) {
      if (mask.at(x, y) != 0) fill(x * zoom_ - rim, y * zoom_ - rim, zoom_ + 2 * rim, zoom_ + 2 * rim, colour);
    });
  }

  void write(const std::filesystem::path& path) const {
    write_png(path, static_cast<std::size_t>(width_), std::span(pixels_));
  }

 private:
  /// In the picture's pixels, and clipped to it.
  void fill(int left, int top, int width, int height, Rgb colour) {
    for (int y = std::max(top, 0); y < std::min(top + height, height_); ++y) {
      const auto row = pixels_.begin() + std::ptrdiff_t{y} * width_;
      std::fill(row + std::clamp(left, 0, width_), row + std::clamp(left + width, 0, width_), colour);
    }
  }

  int zoom_;
  int width_;
  int height_;
  std::vector<Rgb> pixels_;
};

}  // namespace tau0::geometry
