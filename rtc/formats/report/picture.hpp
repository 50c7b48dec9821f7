// What a command found, as one SVG file of charts and maps. Its size is bounded, whatever the size of the system.
#pragma once

#include <filesystem>
#include <span>

#include "rtc/formats/report/chart.hpp"

namespace tau0::html {

constexpr std::string_view picture_signature = "data-tau0-picture='1'";

/// Values in square cells on a plane, with y downwards. Cells that are too small to see are pooled, and the largest
/// value among them shows.
class Map {
 public:
  /// The plane's size and a cell's side are in the unit of the positions.
  Map(std::size_t width, std::size_t height, std::size_t side = 1);
  /// Of rows of this width.
  static Map of_image(std::span<const float> values, std::size_t width);

  /// Each takes the first corner of a cell.
  void add(std::size_t x, std::size_t y, float value);
  void add_arrow(std::size_t x, std::size_t y, float along_x, float along_y);
  void cross_out(std::size_t x, std::size_t y) { crosses_.emplace_back(x, y); }

  /// The colours reach at least this far.
  float least_scale = 0;
  /// It fills its panel, and its cells need not be square.
  bool is_stretched = false;

  [[nodiscard]] std::string draw() const;

 private:
  struct Arrow {
    std::size_t x = 0;
    std::size_t y = 0;
    float along_x = 0;
    float along_y = 0;
  };

  [[nodiscard]] std::string draw_cells(double scale) const;
  [[nodiscard]] std::string draw_marks(double scale) const;

  std::size_t width_;
  std::size_t height_;
  std::size_t side_;
  std::size_t step_x_;  ///< The size of a bin.
  std::size_t step_y_;
  std::size_t columns_;
  std::vector<float> bins_;  ///< NaN without a cell.
  std::vector<Arrow> arrows_;
  std::vector<std::pair<std::size_t, std::size_t>> crosses_;
};

/// Titles are plain text. A panel takes the place of an earlier one with the same title.
class Picture {
 public:
  void add(const Chart& chart);
  void add(const std::string& title, const Map& map);

  [[nodiscard]] bool is_empty() const noexcept { return panels_.empty(); }
  /// With a refusal, that is its heading. Afterwards the picture is empty.
  void write(const std::filesystem::path& file, const std::string& refusal = {});

 private:
  void add_panel(const std::string& title, const std::string& markup);

  std::vector<std::pair<std::string, std::string>> panels_;
};

}  // namespace tau0::html
