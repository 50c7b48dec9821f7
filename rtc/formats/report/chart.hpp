// A plot as inline SVG, which needs no script and prints as it shows.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tau0::html {

struct Axis {
  std::string title;
  bool is_log = false;
  std::function<std::string(double)> label;  ///< Of a tick; by default its value.
  double least = 1e-3;  ///< A linear axis spans at least this, and a logarithmic one draws smaller values here.
};

struct Trace {
  enum class Kind { line, area, dots, marks, crosses };  ///< Marks stand at the upper edge, whatever their y.

  Kind kind = Kind::line;
  std::size_t series = 0;  ///< Picks the colour and the dashes.
  std::vector<std::pair<double, double>> points;
};

/// A line right across the plot, such as a budget.
struct Rule {
  bool is_upright = false;
  double value = 0;
  std::string label;
};

struct Chart {
  std::string title;
  Axis x;
  Axis y;
  bool is_wide = false;
  std::vector<Trace> traces;
  std::vector<Rule> rules;
};

/// The axes take in every point and rule.
std::string draw(const Chart& chart);
/// Only what is inside the SVG element, whose size is 440 × 256 unless it is wide.
std::string draw_plot(const Chart& chart);
/// From deep blue at −1, through white, to deep orange at 1.
std::string diverging_colour(double value);
/// A short piece of a series' line, for a legend.
std::string swatch(std::size_t series);

}  // namespace tau0::html
