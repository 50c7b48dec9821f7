#include "rtc/formats/report/picture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <sstream>
#include <utility>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/formats/report/page_style.hpp"

namespace tau0::html {
namespace {

constexpr std::size_t most_cells_across = 128;
constexpr std::size_t most_arrows_across = 32;
constexpr std::size_t most_crosses = 4000;
constexpr int shades = 12;  // Of each sign.
constexpr std::size_t panel_width = 460;
constexpr std::size_t panel_height = 300;
constexpr double map_width = 360;
constexpr double map_height = 246;

/// A cell's position is kept to a quarter of its side, so that a turned or hexagonal grid looks like one.
std::size_t bin_size(std::size_t extent, std::size_t side) {
  const std::size_t pooled = (extent + most_cells_across * side - 1) / (most_cells_across * side);
  if (pooled > 1) return pooled * side;
  return side % 4 == 0 || side > 16 ? side / 4 : 1;
}

std::string colour_bar(double scale, bool is_signed) {
  const int first = is_signed ? -shades : 0;
  const double height = map_height / (shades - first + 1);
  std::string bar;
  for (int shade = shades; shade >= first; --shade) {
    bar += fmt::format("<rect y='{:.1f}' width='10' height='{:.1f}' fill='{}'/>", (shades - shade) * height,
                       height + 0.5, diverging_colour(static_cast<double>(shade) / shades));
  }
  const std::string end = scale >= 100 && scale < 1e6 ? grouped(scale) : fmt::format("{:.3g}", scale);
  return bar + element("text x='14' y='9'", end) +
         element(fmt::format("text x='14' y='{}'", map_height), is_signed ? "-" + end : "0");
}

/// XML has no way to hold control characters.
std::string xml_text(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return escaped(text);
}

std::vector<std::string> wrapped(const std::string& text, std::size_t width) {
  std::vector<std::string> lines;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (lines.empty() || lines.back().size() + word.size() > width) lines.emplace_back();
    lines.back() += word + " ";
  }
  return lines;
}

}  // namespace

Map::Map(std::size_t width, std::size_t height, std::size_t side)
    : width_(width),
      height_(height),
      side_(side),
      step_x_(bin_size(width, side)),
      step_y_(bin_size(height, side)),
      columns_(width / step_x_ + 1),
      bins_(columns_ * (height / step_y_ + 1), NAN) {}

Map Map::of_image(std::span<const float> values, std::size_t width) {
  Map map(width, values.size() / width);
  for (std::size_t y = 0; y < map.height_; ++y) {
    for (std::size_t x = 0; x < width; ++x) map.add(x, y, values[y * width + x]);
  }
  return map;
}

void Map::add(std::size_t x, std::size_t y, float value) {
  float& bin = bins_.at(y / step_y_ * columns_ + x / step_x_);
  if (std::isfinite(value) && !(std::abs(bin) >= std::abs(value))) bin = value;
}

void Map::add_arrow(std::size_t x, std::size_t y, float along_x, float along_y) {
  add(x, y, std::hypot(along_x, along_y));
  arrows_.push_back({x, y, along_x, along_y});
}

// A path for each shade, with a stroke for each run of cells.
std::string Map::draw_cells(double scale) const {
  const std::size_t across = std::max(side_, step_x_);
  const std::size_t down = std::max(side_, step_y_);
  const auto shade_at = [&](std::size_t bin) {
    return std::isnan(bins_[bin]) ? INT32_MIN : static_cast<int>(std::lround(shades * (bins_[bin] / scale)));
  };
  std::map<int, std::string> paths;
  for (std::size_t bin = 0, end = 0; bin < bins_.size(); bin = end) {
    for (end = bin + 1; end % columns_ != 0 && shade_at(end) == shade_at(bin);) ++end;
    if (std::isnan(bins_[bin])) continue;
    paths[shade_at(bin)] += fmt::format("M{} {}h{}", bin % columns_ * step_x_, bin / columns_ * step_y_,
                                        (end - 1 - bin) * step_x_ + across);
  }
  std::string cells;
  for (const auto& [shade, path] : paths) {
    const double share = static_cast<double>(shade) / shades;
    cells +=
        fmt::format("<path data-value='{:.4g}' stroke='{}' d='{}'/>\n", share * scale, diverging_colour(share), path);
  }
  return element(
      fmt::format("g class='cells' shape-rendering='crispEdges' stroke-width='{}' transform='translate(0 {})'", down,
                  static_cast<double>(down) / 2),
      cells);
}

std::string Map::draw_marks(double scale) const {
  const std::size_t extent = std::max(width_, height_);
  const std::size_t pitch = side_ * ((extent / side_ + most_arrows_across - 1) / most_arrows_across);
  const auto length = [](const Arrow& arrow) { return std::hypot(arrow.along_x, arrow.along_y); };
  std::map<std::pair<std::size_t, std::size_t>, Arrow> longest;
  for (const Arrow& arrow : arrows_) {
    const std::size_t bin = pitch > side_ ? pitch : 1;
    Arrow& kept = longest[{arrow.y / bin, arrow.x / bin}];
    if (length(arrow) > length(kept)) kept = arrow;
  }
  const double half = static_cast<double>(side_) / 2;
  std::string arrows;
  for (const auto& [bin, arrow] : longest) {
    if (length(arrow) == 0) continue;
    const double x = arrow.along_x / scale * static_cast<double>(pitch);
    const double y = arrow.along_y / scale * static_cast<double>(pitch);
    arrows += fmt::format("M{:.2f} {:.2f}l{:.2f} {:.2f}m{:.2f} {:.2f}l{:.2f} {:.2f}l{:.2f} {:.2f}",
                          static_cast<double>(arrow.x) + half - x / 2, static_cast<double>(arrow.y) + half - y / 2, x,
                          y, -0.35 * x - 0.2 * y, -0.35 * y + 0.2 * x, 0.35 * x + 0.2 * y, 0.35 * y - 0.2 * x,
                          -0.35 * x + 0.2 * y, -0.35 * y - 0.2 * x);
  }
  std::string crosses;
  for (std::size_t i = 0; i < crosses_.size(); i += 1 + crosses_.size() / most_crosses)
    crosses += fmt::format("M{0} {1}l{2} {2}m0 -{2}l-{2} {2}", crosses_[i].first, crosses_[i].second, side_);
  return fmt::format(
      "<path class='arrows' stroke='#111' stroke-width='{:.3g}' d='{}'/>"
      "<path class='crosses' stroke='#111' stroke-width='{:.3g}' d='{}'/>",
      static_cast<double>(extent) / map_height, arrows, 1.3 * static_cast<double>(extent) / map_height, crosses);
}

std::string Map::draw() const {
  float least = 0;
  float most = 0;
  for (const float value : bins_) {
    least = std::fmin(least, value);
    most = std::fmax(most, value);
  }
  const double scale = std::max({-least, most, least_scale, 1e-30F});
  const auto width = static_cast<double>(width_);
  const auto height = static_cast<double>(height_);
  const double across = is_stretched ? map_width : std::min(map_width, map_height * width / height);
  const double down = is_stretched ? map_height : across * height / width;
  const std::string plane =
      element(fmt::format("svg y='8' width='{:.1f}' height='{:.1f}' viewBox='0 0 {} {}' preserveAspectRatio='none'",
                          across, down, width_, height_),
              fmt::format("<rect width='{}' height='{}' fill='#c9ced6'/>", width_, height_) + draw_cells(scale) +
                  draw_marks(scale));
  // Noise about zero needs no half of the scale.
  return plane + element(fmt::format("g transform='translate({:.1f} 8)'", across + 8),
                         colour_bar(scale, -least > scale / (2 * shades)));
}

void Picture::add(const Chart& chart) {
  add_panel(chart.title, draw_plot(chart));
}

void Picture::add(const std::string& title, const Map& map) {
  add_panel(title, map.draw());
}

void Picture::add_panel(const std::string& title, const std::string& markup) {
  const auto same = std::ranges::find(panels_, title, [](const auto& panel) { return panel.first; });
  (same == panels_.end() ? panels_.emplace_back() : *same) = {title, markup};
}

void Picture::write(const std::filesystem::path& file, const std::string& refusal) {
  const std::size_t columns = std::min<std::size_t>(panels_.size(), panels_.size() > 4 ? 3 : 2);
  std::string body;
  std::size_t top = 0;
  for (const std::string& line : wrapped(refusal.empty() ? "" : "Refused: " + refusal, 58 * columns))
    body += element(fmt::format("text class='refusal' x='10' y='{}'", top += 19), xml_text(line));
  top += 28;
  for (std::size_t index = 0; const auto& [title, markup] : panels_) {
    body += element(fmt::format("g class='panel' transform='translate({} {})'", 10 + index % columns * panel_width,
                                top + index / columns * panel_height),
                    element("text class='title' y='-4'", xml_text(title)) + markup) +
            "\n";
    ++index;
  }
  const std::size_t height = top + (panels_.size() + columns - 1) / columns * panel_height - 20;
  const std::string style =
      "text { font-family: sans-serif; font-size: 11.5px } .title { font-weight: 600 } "
      "text.refusal { fill: #b3261e; font-size: 13px; font-weight: 600 }" +
      std::string(chart_style);
  write_text(file, element(fmt::format("svg xmlns='http://www.w3.org/2000/svg' {} width='{}' height='{}'",
                                       picture_signature, columns * panel_width + 10, height),
                           element("style", style) + "<rect width='100%' height='100%' fill='#fff'/>\n" + body) +
                       "\n");
  panels_.clear();
}

}  // namespace tau0::html
