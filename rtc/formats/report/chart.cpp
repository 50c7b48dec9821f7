#include "rtc/formats/report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "rtc/formats/report/markup.hpp"

namespace tau0::html {
namespace {

/// From values to a length on the page.
class Scale {
 public:
  Scale(const Axis& axis, const std::vector<double>& values, double from, double to)
      : axis_(axis), from_(from), to_(to) {
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = axis.is_log ? std::max(0.03 * (on_axis(most) - on_axis(least)), 0.03) : 0;
    low_ = axis.is_log ? on_axis(least) - margin : std::min(least, 0.0);
    high_ = std::max(on_axis(most) + margin, low_ + (axis.is_log ? 1e-3 : axis.least));
  }

  [[nodiscard]] double operator()(double value) const {
    return from_ + (to_ - from_) * (on_axis(value) - low_) / (high_ - low_);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    const double span = high_ - low_;
    if (!axis_.is_log) return even_ticks(low_, high_);
    if (span < 0.7) return even_ticks(std::pow(10, low_), std::pow(10, high_));
    std::vector<double> values;
    const int stride = 1 + static_cast<int>(span / 7);
    for (auto decade = static_cast<int>(std::floor(low_)); decade <= high_; decade += stride) {
      for (const double digit : span < 2.2 ? std::vector{1.0, 2.0, 5.0} : std::vector{1.0}) {
        const double value = digit * std::pow(10, decade);
        if (on_axis(value) >= low_ && on_axis(value) <= high_) values.push_back(value);
      }
    }
    return values;
  }

  [[nodiscard]] std::string label(double value) const {
    if (axis_.label) return axis_.label(value);
    return value >= 1000 && value < 1e9 ? grouped(value) : fmt::format("{:g}", value);
  }

 private:
  [[nodiscard]] double on_axis(double value) const {
    return axis_.is_log ? std::log10(std::max(value, axis_.least)) : value;
  }

  static std::vector<double> even_ticks(double low, double high) {
    const double rough = (high - low) / 6;
    double step = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {2.0, 2.5, 2.0}) step *= step < rough ? factor : 1;
    std::vector<double> values;
    for (auto i = static_cast<std::int64_t>(std::ceil(low / step)); static_cast<double>(i) * step <= high; ++i)
      values.push_back(static_cast<double>(i) * step);
    return values;
  }

  const Axis& axis_;
  double from_;
  double to_;
  double low_ = 0;
  double high_ = 0;
};

std::vector<double> values_along(const Chart& chart, bool is_x) {
  std::vector<double> values;
  for (const Trace& trace : chart.traces) {
    if (!is_x && trace.kind == Trace::Kind::marks) continue;
    for (const auto& [x, y] : trace.points) values.push_back(is_x ? x : y);
  }
  if (values.empty()) values.push_back(1);
  for (const Rule& rule : chart.rules) {
    if (rule.is_upright == is_x) values.push_back(rule.value);
  }
  return values;
}

class Canvas {
 public:
  explicit Canvas(const Chart& chart) : chart_(chart) {}

  [[nodiscard]] std::string plot() const {
    std::string body = axes();
    for (const Trace& trace : chart_.traces) body += drawn(trace);
    for (const Rule& rule : chart_.rules) body += drawn(rule);
    return body;
  }

  [[nodiscard]] std::string draw() const {
    return element(fmt::format("svg viewBox='0 0 {} {}' role='img' aria-label='{} against {}'", width_, bottom + 42,
                               chart_.y.title, chart_.x.title),
                   plot());
  }

 private:
  static constexpr double left = 72;
  static constexpr double top = 14;
  static constexpr double bottom = 214;

  static std::string text(double x, double y, const char* anchor, const std::string& words) {
    return element(fmt::format("text x='{:.1f}' y='{:.1f}' text-anchor='{}'", x, y, anchor), words);
  }

  [[nodiscard]] std::string across(bool is_upright, double value, const char* style) const {
    return is_upright ? fmt::format("<path class='{}' d='M{:.1f} {}V{}'/>", style, x_(value), top, bottom)
                      : fmt::format("<path class='{}' d='M{} {:.1f}H{}'/>", style, left, y_(value), right_);
  }

  [[nodiscard]] std::string axes() const {
    std::string svg;
    for (const double tick : x_.ticks())
      svg += across(true, tick, "grid") + text(x_(tick), bottom + 16, "middle", x_.label(tick));
    for (const double tick : y_.ticks())
      svg += across(false, tick, "grid") + text(left - 6, y_(tick) + 4, "end", y_.label(tick));
    return svg + fmt::format("<path class='frame' d='M{} {}V{}H{}'/>", left, top, bottom, right_) +
           text((left + right_) / 2, bottom + 35, "middle", chart_.x.title) +
           element("g transform='rotate(-90)'", text(-(top + bottom) / 2, 12, "middle", chart_.y.title));
  }

  [[nodiscard]] std::string drawn(const Trace& trace) const {
    std::string path;
    const bool is_joined = trace.kind == Trace::Kind::line || trace.kind == Trace::Kind::area;
    for (const auto& [x, y] : trace.points) {
      if (trace.kind == Trace::Kind::marks) {
        path += fmt::format("M{:.1f} {}v{}", x_(x), top - 12, 8);
      } else if (trace.kind == Trace::Kind::crosses) {
        path += fmt::format("M{:.1f} {:.1f}m-3 -3l6 6m0 -6l-6 6", x_(x), y_(y));
      } else {
        path += fmt::format("{}{:.1f} {:.1f}{}", is_joined && !path.empty() ? 'L' : 'M', x_(x), y_(y),
                            is_joined ? "" : "h0");
      }
    }
    constexpr std::array kinds{"line", "area", "dots", "marks", "marks"};
    return fmt::format("<path class='{} s{}' d='{}'/>\n", kinds.at(static_cast<std::size_t>(trace.kind)), trace.series,
                       path);
  }

  [[nodiscard]] std::string drawn(const Rule& rule) const {
    const bool is_leftwards = x_(rule.value) > (left + right_) / 2;
    const std::string label = rule.is_upright ? text(x_(rule.value) + (is_leftwards ? -4 : 4), top + 10,
                                                     is_leftwards ? "end" : "start", rule.label)
                                              : text(left + 4, y_(rule.value) - 4, "start", rule.label);
    return across(rule.is_upright, rule.value, "rule") + element("g class='rule-label'", label);
  }

  const Chart& chart_;
  double width_ = chart_.is_wide ? 900 : 440;
  double right_ = width_ - 18;
  Scale x_{chart_.x, values_along(chart_, true), left, right_};
  Scale y_{chart_.y, values_along(chart_, false), bottom, top};
};

}  // namespace

std::string draw(const Chart& chart) {
  return element(chart.is_wide ? "figure class='wide'" : "figure",
                 element("figcaption", chart.title) + Canvas(chart).draw());
}

std::string draw_plot(const Chart& chart) {
  return Canvas(chart).plot();
}

std::string diverging_colour(double value) {
  return fmt::format("hsl({},75%,{:.0f}%)", value < 0 ? 205 : 26, 94 - 54 * std::min(std::abs(value), 1.0));
}

std::string swatch(std::size_t series) {
  return fmt::format("<svg class='swatch' viewBox='0 0 30 8'><path class='line s{}' d='M0 4H30'/></svg>", series);
}

}  // namespace tau0::html
