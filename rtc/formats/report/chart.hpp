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
};

struct Trace {
  enum class Kind { line, area, dots, marks };  ///< Marks stand at the upper edge, whatever their y.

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
/// A short piece of a series' line, for a legend.
std::string swatch(std::size_t series);

}  // namespace tau0::html
