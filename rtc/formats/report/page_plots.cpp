#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/curves.hpp"
#include "rtc/formats/report/page_sections.hpp"

namespace tau0::html {
namespace {

using Kind = Trace::Kind;

Curve rows_of(const JsonNode& node, std::size_t columns) {
  const auto number_of = [](const JsonNode& value) { return value.number_within(-200, 1e18); };
  return mapped(node.items(), [&](const JsonNode& row) { return mapped(row.items(columns, columns), number_of); });
}

Axis percentile_axis() {
  return {"percentile", true,
          [](double one_in) { return fmt::format("{:.{}g}", 100 - 100 / one_in, one_in < 100 ? 3 : 12); }};
}

void add_rule(Chart& chart, const Rule& rule) {
  const auto is_same = [&](const Rule& other) {
    return other.is_upright == rule.is_upright && other.value == rule.value;
  };
  if (std::ranges::none_of(chart.rules, is_same)) chart.rules.push_back(rule);
}

/// One run's part in one chart.
struct RunSeries {
  std::size_t series;
  JsonNode report;
  JsonNode curves;  ///< Of the chart's origin.
};

/// A chart for each origin of latency, with the budgets that apply to it.
std::string for_each_origin(std::span<const StoredRun> runs, const Chart& blank, bool is_latency_x,
                            void (*add)(Chart&, const RunSeries&)) {
  std::string figures;
  for (const std::string_view origin : latency_origin_names) {
    Chart chart = blank;
    chart.title = "From the " + in_words(origin);
    for (std::size_t r = 0; r < runs.size(); ++r) {
      if (runs[r].is_lock_step()) continue;
      const JsonNode& report = runs[r].report;
      add(chart, {r, report, report.at("curves").at(origin)});
      const JsonNode budget = report.at("budget");
      if (budget.at("from").text() == origin)
        add_rule(chart, {is_latency_x, budget.at("latency_us").number(), "budget"});
    }
    figures += draw(chart);
  }
  return element("div class='figures'", figures);
}

void add_histogram(Chart& chart, const RunSeries& run) {
  constexpr double ground = 0.6;  // So that a single frame shows.
  const auto per_octave = static_cast<double>(run.report.at("curves").at("bins_per_octave").whole(1, 1024));
  Trace outline{Kind::line, run.series};
  for (const auto& row : rows_of(run.curves.at("histogram"), 2)) {
    const auto edge = [&](double bin) { return std::exp2(std::min(bin / per_octave, 60.0)); };
    const bool adjoins = !outline.points.empty() && outline.points.back().first == edge(row[0]);
    if (adjoins) outline.points.pop_back();
    if (!adjoins) outline.points.emplace_back(edge(row[0]), ground);
    outline.points.insert(outline.points.end(),
                          {{edge(row[0]), row[1]}, {edge(row[0] + 1), row[1]}, {edge(row[0] + 1), ground}});
  }
  chart.traces.push_back({Kind::area, run.series, outline.points});
  chart.traces.push_back(outline);
}

void add_tail(Chart& chart, const RunSeries& run) {
  Trace tail{Kind::line, run.series};
  for (const auto& row : rows_of(run.curves.at("tail"), 2)) tail.points.emplace_back(row[0], row[1]);
  if (!tail.points.empty()) chart.traces.push_back({Kind::dots, run.series, {tail.points.back()}});
  chart.traces.push_back(tail);
  if (const double percentile = run.report.at("budget").at("percentile").number(); percentile < 100)
    add_rule(chart, {true, 100 / (100 - percentile), fmt::format("p{:g}", percentile)});
}

void add_time(Chart& chart, const RunSeries& run) {
  const JsonNode curves = run.report.at("curves");
  const double bin_s = curves.at("bin_s").positive();
  const Curve rows = rows_of(run.curves.at("time"), 4);
  Trace mean{Kind::line, run.series};
  Trace range{Kind::area, run.series};
  for (const auto& row : rows) {
    mean.points.emplace_back((row[0] + 0.5) * bin_s, row[2]);
    range.points.insert(range.points.end(), {{row[0] * bin_s, row[3]}, {(row[0] + 1) * bin_s, row[3]}});
    range.points.insert(range.points.begin(), {{(row[0] + 1) * bin_s, row[1]}, {row[0] * bin_s, row[1]}});
  }
  Trace untimed{Kind::marks, run.series};
  for (const auto& row : rows_of(curves.at("untimed"), 2)) untimed.points.emplace_back((row[0] + 0.5) * bin_s, 0);
  Trace worst{Kind::dots, run.series};
  if (chart.title.ends_with(in_words(run.report.at("budget").at("from").text()))) {
    for (const JsonNode& frame : run.report.at("worst").items())
      worst.points.emplace_back(frame.at("time_s").number(), frame.at("latency_us").number());
  }
  chart.traces.insert(chart.traces.end(), {range, mean, untimed, worst});
}

}  // namespace

std::string histogram_plots(std::span<const StoredRun> runs) {
  return for_each_origin(runs, {.x = Axis{"latency, µs", true}, .y = Axis{"frames", true}}, true, add_histogram);
}

std::string tail_plots(std::span<const StoredRun> runs) {
  return for_each_origin(runs, {.x = percentile_axis(), .y = Axis{"latency, µs", true}}, false, add_tail);
}

std::string time_plots(std::span<const StoredRun> runs) {
  return for_each_origin(runs, {.x = Axis{"time, s"}, .y = Axis{"latency, µs", true}, .is_wide = true}, false,
                         add_time);
}

std::string noise_plot(const StoredRun& run, std::size_t series) {
  constexpr double least_us = 0.1;
  constexpr std::size_t grey = most_compared_runs;
  const auto above_least = [=](const JsonNode& curve, std::size_t colour) {
    const Curve rows = rows_of(curve, 2);
    Trace trace{Kind::line, colour};
    for (const auto& row : rows) trace.points.emplace_back(row[0], std::max(row[1] - rows[0][1], least_us));
    return trace;
  };
  const JsonNode curves = run.report.at("curves");
  return draw({.title = swatch(series) + " the loop, from the last pixel " + swatch(grey) + " the idle core",
               .x = percentile_axis(),
               .y = Axis{"delay beyond the least, µs", true},
               .is_wide = true,
               .traces = {above_least(curves.at("noise_floor"), grey),
                          above_least(curves.at("last_pixel").at("tail"), series)}});
}

}  // namespace tau0::html
