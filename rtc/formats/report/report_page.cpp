#include "rtc/formats/report/report_page.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/page_sections.hpp"
#include "rtc/formats/report/page_style.hpp"

namespace tau0 {
namespace html {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 3> split_parts{
    {{"readout", "readout and transfer"}, {"compute", "compute after the last pixel"}, {"send", "send"}}};

std::string section(const std::string& title, const std::string& aside, const std::string& content) {
  return element("section", element("h2", title) + (aside.empty() ? "" : element("p class='aside'", aside)) + content) +
         "\n";
}

/// A figure that is null is infinite where the run has such frames, and else unknown.
std::string microseconds(const JsonNode& figure, const char* if_null = "–") {
  if (figure.is_null()) return if_null;
  return figure.number() >= 10'000 ? grouped(figure.number()) : fmt::format("{:.1f}", figure.number());
}

const char* null_latency(const JsonNode& report) {
  const double infinite =
      report.at("frames").at("late").number() + report.at("send_failures").number() + report.at("untimed").number();
  return infinite > 0 ? "late" : "–";
}

Row spread_row(const std::string& title, const JsonNode& figures, const char* if_null = "–") {
  return {title,
          microseconds(figures.at("min")),
          microseconds(figures.at("p50"), if_null),
          microseconds(figures.at("p99"), if_null),
          microseconds(figures.at("p99.9"), if_null),
          microseconds(figures.at("max"))};
}

std::string spread_table(const std::vector<Row>& rows) {
  return table("numbers", {"µs", "min", "p50", "p99", "p99.9", "max"}, rows);
}

std::string budget_table(const JsonNode& report) {
  const JsonNode budget = report.at("budget");
  const JsonNode frames = report.at("frames");
  const auto result = [&](const char* key) {
    return budget.at(key).flag() ? element("span class='met'", "ok") : element("span class='missed'", "missed");
  };
  const double percentile = budget.at("percentile").number();
  const double total = frames.at("total").number();
  const double unsent = total - frames.at("sent").number() + report.at("send_failures").number();
  const JsonNode share = report.at("jitter_share");
  const std::string jitter_share =
      share.is_null() ? "" : fmt::format(", which is {:.1f}% of the median latency", 100 * share.number());
  return table(
      "numbers", {"", "found", "allowed", ""},
      {{fmt::format("Latency at p{:g} from the {}, µs", percentile, escaped(in_words(budget.at("from").text()))),
        microseconds(budget.at("found_latency_us"), null_latency(report)), microseconds(budget.at("latency_us")),
        result("latency_met")},
       {fmt::format("Jitter (p{:g} − p50), µs{}", percentile, jitter_share),
        microseconds(report.at("jitter_us"), null_latency(report)), microseconds(budget.at("jitter_us")),
        result("jitter_met")},
       {"Frames not sent, %", total > 0 ? fmt::format("{:.3g}", 100 * unsent / total) : "–",
        fmt::format("{:.3g}", 100 - percentile), result("share_met")}});
}

std::string split_bar(const JsonNode& report) {
  const JsonNode budget = report.at("budget");
  const JsonNode split = report.at("split_us");
  if (split.at("send").at("p50").is_null()) return {};
  const std::size_t first = budget.at("from").text() == "first_pixel" ? 0 : 1;
  const auto median_us = [&](std::size_t part) { return split.at(split_parts.at(part).first).at("p50").number(); };
  double used_us = 0;
  for (std::size_t part = first; part < split_parts.size(); ++part) used_us += median_us(part);
  const double allowed_us = budget.at("latency_us").positive();
  std::string pieces;
  for (std::size_t part = first; part < split_parts.size(); ++part) {
    pieces += fmt::format("<i class='s{}' style='width:{:.2f}%'></i>", part + 4,
                          100 * median_us(part) / std::max(used_us, allowed_us));
  }
  return element("p", fmt::format("The medians take {:.1f}% of the budget of {:g} µs.", 100 * used_us / allowed_us,
                                  allowed_us)) +
         element("div class='bar'", pieces);
}

std::string split_of(const StoredRun& run, std::size_t /*series*/) {
  const JsonNode& report = run.report;
  std::vector<Row> rows;
  rows.reserve(split_parts.size() + latency_origin_names.size());
  for (const auto& [key, title] : split_parts)
    rows.push_back(
        spread_row(fmt::format("<i class='key s{}'></i> {}", rows.size() + 4, title), report.at("split_us").at(key)));
  for (const std::string_view origin : latency_origin_names) {
    rows.push_back(spread_row(element("b", "latency from the " + in_words(origin)), report.at("latency_us").at(origin),
                              null_latency(report)));
  }
  return split_bar(report) + spread_table(rows);
}

std::string worst_of(const StoredRun& run, std::size_t /*series*/) {
  std::vector<Row> rows;
  for (const JsonNode& frame : run.report.at("worst").items()) {
    rows.push_back({fmt::format("{:.0f}", frame.at("frame").number()),
                    fmt::format("{:.3f}", frame.at("time_s").number()), microseconds(frame.at("latency_us")),
                    microseconds(frame.at("stall_us")), grouped(frame.at("late_frames").number()),
                    escaped(in_words(frame.at("cause").text())), text_of(frame.at("evidence"))});
  }
  if (rows.empty()) return element("p", "None is known.");
  return table("worst", {"frame", "time, s", "latency, µs", "stall, µs", "late", "cause", "evidence"}, rows);
}

std::string noise_of(const StoredRun& run, std::size_t series) {
  const JsonNode floor = run.report.at("noise_floor");
  if (floor.is_null()) return element("p", "It was not measured.");
  const std::string title =
      fmt::format("CPU {:g} alone, for {:.2g} s", floor.at("cpu").number(), floor.at("seconds").number());
  return spread_table({spread_row("the loop, from the last pixel", run.report.at("latency_us").at("last_pixel"),
                                  null_latency(run.report)),
                       spread_row(title, floor.at("delay_us"))}) +
         noise_plot(run, series);
}

std::string recording_warning(const JsonNode& report) {
  const auto recording = report.find("recording");
  if (!recording || recording->at("loss").is_null()) return {};
  return element("p class='warning'", fmt::format("<b>The recording in {} is not whole:</b> {}.",
                                                  text_of(recording->at("folder")), text_of(recording->at("loss"))));
}

class Page {
 public:
  explicit Page(std::span<const StoredRun> runs) : runs_(runs) {}

  [[nodiscard]] std::string text() const {
    const std::string ranks = rank_tables(runs_, titles());
    const std::string body =
        verdict() + latency() +
        (ranks.empty() ? ""
                       : section("Ranks",
                                 "Each rank's time from its own last pixel to its part of the sum, and from there to "
                                 "rank 0; how many commands waited for it; and the frames that it held up.",
                                 ranks)) +
        section("Frame outcomes", "", outcome_table(runs_, titles())) + saturation() + causes() +
        section("Host", "", host_table(runs_, titles())) +
        "<div class='signature'><span>Checked by</span><span>Date</span><span>Signature</span></div>";
    return fmt::format(
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
        "<meta name='viewport' content='width=device-width, initial-scale=1'><link rel='icon' href='data:,'>"
        "<title>tau0: {}</title><style>{}</style></head>\n<body>{}</body></html>\n",
        headline(), style_sheet(), body);
  }

 private:
  [[nodiscard]] bool is_comparison() const { return runs_.size() > 1; }
  [[nodiscard]] std::size_t count(bool (StoredRun::*property)() const) const {
    return static_cast<std::size_t>(std::ranges::count_if(runs_, property));
  }
  [[nodiscard]] std::string title_of(std::size_t r) const { return swatch(r) + " " + escaped(runs_[r].name); }

  [[nodiscard]] Row titles() const {
    if (!is_comparison()) return {};
    Row row(1);
    for (std::size_t r = 0; r < runs_.size(); ++r) row.push_back(title_of(r));
    return row;
  }

  [[nodiscard]] std::string headline() const {
    if (is_comparison()) return fmt::format("Budget met in {} of {} runs", count(&StoredRun::is_met), runs_.size());
    if (runs_[0].is_lock_step()) return "No verdict: a run in lock-step";
    return runs_[0].is_met() ? "Budget met" : "Budget missed";
  }

  [[nodiscard]] std::string verdict() const {
    std::string text =
        element(count(&StoredRun::is_met) == runs_.size() ? "h1 class='met'" : "h1 class='missed'", headline());
    for (std::size_t r = 0; r < runs_.size(); ++r) {
      const JsonNode& report = runs_[r].report;
      std::string part = is_comparison() ? element("h2", title_of(r)) : "";
      part += element("p", summary_of(report)) + recording_warning(report);
      if (report.at("budget").at("too_short").flag())
        part += element("p class='warning'",
                        "<b>This run is too short for its percentile.</b> Run it for longer before you rely on it.");
      if (!runs_[r].is_lock_step()) part += budget_table(report);
      std::string notes;
      for (const char* key : {"notes", "interventions"}) {
        for (const JsonNode& note : report.at(key).items()) notes += element("li", text_of(note));
      }
      text += element("section", part + element("ul", notes));
    }
    return text;
  }

  /// A section for each run that measured latency.
  [[nodiscard]] std::string for_each_run(const std::string& title, std::string aside,
                                         std::string (*content)(const StoredRun&, std::size_t)) const {
    std::string text;
    for (std::size_t r = 0; r < runs_.size(); ++r) {
      if (runs_[r].is_lock_step()) continue;
      text +=
          section(is_comparison() ? title + ": " + title_of(r) : title, std::exchange(aside, {}), content(runs_[r], r));
    }
    return text;
  }

  [[nodiscard]] std::string saturation() const {
    std::string text;
    for (std::size_t r = 0; r < runs_.size(); ++r)
      text += (is_comparison() ? element("p", title_of(r)) : "") + saturation_and_darkness(runs_[r], r);
    return section("Saturated actuators and dark windows", "", text);
  }

  [[nodiscard]] std::string latency() const {
    if (count(&StoredRun::is_lock_step) == runs_.size()) return {};
    const std::string legend = is_comparison() ? element("p", fmt::format("{}", fmt::join(titles(), " &ensp; "))) : "";
    return section("Latency histogram", "Of the frames whose command left.", legend + histogram_plots(runs_)) +
           section("Tail",
                   "The dot is the maximum. Late frames are infinitely far beyond it, so with them a curve ends early.",
                   legend + tail_plots(runs_)) +
           section(
               "Latency against time",
               "The line is the mean, the shade reaches from minimum to maximum, and the dots are the worst frames. "
               "Strokes above a plot mark frames that got no command.",
               legend + time_plots(runs_)) +
           for_each_run("Budget split", "The parts are of the frames whose command left.", split_of);
  }

  [[nodiscard]] std::string causes() const {
    return for_each_run(
               "Worst frames",
               "A stall is the latency beyond the median. Where frames were late, the latency runs from when the "
               "first was due until the engine was back.",
               worst_of) +
           for_each_run("The machine's noise floor",
                        "After the run, a thread that only watched the clock took the engine's place. It cannot show "
                        "what is rarer than its own length.",
                        noise_of);
  }

  std::span<const StoredRun> runs_;
};

}  // namespace
}  // namespace html

StoredRun StoredRun::open(const std::filesystem::path& file, std::string name) {
  const JsonNode report = JsonNode::parse_file(file);
  if (report.at("format").number() != 1) report.at("format").expected("1", "a later tau0 may have written it");
  if (!report.find("latency_us")) report.fail("this is not the report of a run");
  return {std::move(name), report};
}

std::vector<std::string> images_beside(const std::filesystem::path& report) {
  std::vector<std::string> names;
  if (std::error_code ignored; !is_regular_file(report, ignored)) return names;
  try {
    const auto images = JsonNode::parse_file(report).find_path("strehl.images");
    for (const JsonNode& image : images ? images->items() : std::vector<JsonNode>()) {
      if (image.text().find('/') == std::string::npos) names.push_back(image.text());
    }
  } catch (const InputError&) {
    return {};
  }
  return names;
}

std::string to_page(std::span<const StoredRun> runs) {
  return html::Page(runs).text();
}

}  // namespace tau0
