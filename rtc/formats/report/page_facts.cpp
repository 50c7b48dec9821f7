#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/causes.hpp"
#include "rtc/formats/report/page_sections.hpp"

namespace tau0::html {
namespace {

/// A title and a value for each row.
using Column = std::vector<std::pair<std::string, std::string>>;

std::vector<Row> side_by_side(std::span<const StoredRun> runs, Column (*column_of)(const JsonNode&)) {
  std::vector<Row> rows;
  for (const StoredRun& run : runs) {
    const Column column = column_of(run.report);
    rows.resize(column.size());
    for (std::size_t i = 0; i < column.size(); ++i) {
      if (rows[i].empty()) rows[i].push_back(column[i].first);
      rows[i].push_back(column[i].second);
    }
  }
  return rows;
}

Column outcomes_of(const JsonNode& report) {
  const auto count = [](const JsonNode& node) { return grouped(node.number()); };
  const JsonNode frames = report.at("frames");
  Column column{{"<b>total</b>", count(frames.at("total"))},
                {"<b>sent</b>", count(frames.at("sent"))},
                {"&emsp;refused by a sink", count(report.at("send_failures"))},
                {"&emsp;stamped by another clock", count(report.at("untimed"))}};
  for (const bool dropped : {false, true}) {
    const char* group = dropped ? "dropped" : "held";
    column.emplace_back(element("b", group), count(frames.at(group)));
    for (std::size_t i = 1; i < outcome_names.size(); ++i) {
      if (!report.at("reasons").at(group).find(outcome_names.at(i))) continue;
      column.emplace_back("&emsp;" + in_words(outcome_names.at(i)),
                          count(report.at("reasons").at(group).at(outcome_names.at(i))));
    }
  }
  column.emplace_back("<b>late</b>: of those, lost to the controller's own delay", count(frames.at("late")));
  return column;
}

std::string transports_of(const JsonNode& devices, const char* address) {
  Row lines;
  for (const JsonNode& device : devices.items()) {
    std::string line = text_of(device.at("name")) + ": " + text_of(device.at(address));
    if (const std::string path = text_of(device.at("path")); !path.empty()) line += "; " + path;
    if (const auto arrival = device.find("arrival")) line += "; arrival: " + text_of(*arrival);
    lines.push_back(line);
  }
  return fmt::format("{}", fmt::join(lines, "<br>"));
}

Column host_of(const JsonNode& report) {
  const JsonNode host = report.at("host");
  const auto whether = [&](const char* key, const char* yes, const char* no) { return host.at(key).flag() ? yes : no; };
  const std::vector<double> cpus = mapped(host.at("engine_cpus").items(), &JsonNode::number);
  const std::string engine = text_of(report.at("engine"));
  const std::string detail = text_of(report.at("engine_detail"));
  return {{"machine", text_of(host.at("name")) + whether("virtual", " (virtual)", "")},
          {"processor", text_of(host.at("processor"))},
          {"kernel", "Linux " + text_of(host.at("kernel"))},
          {"engine", engine == "cuda" ? engine : engine + ": " + detail},
          {"GPU", engine == "cuda" ? detail : "none in use"},
          {"placement",
           fmt::format("CPU {:g}; {}; {}; {}", fmt::join(cpus, ", "), whether("dedicated", "dedicated", "shared"),
                       whether("isolated", "isolated", "not isolated"),
                       whether("memory_locked", "memory locked", "memory not locked"))},
          {"scheduling", text_of(host.at("scheduling"))},
          {"lost to others", fmt::format("{} preemptions; {:g} ms stolen", grouped(host.at("preemptions").number()),
                                         host.at("stolen_ms").number())},
          {"sources", transports_of(report.at("sensors"), "source")},
          {"sinks", transports_of(report.at("mirrors"), "sink")},
          {"build", text_of(host.at("build"))}};
}

}  // namespace

std::string text_of(const JsonNode& text) {
  return escaped(text.any_text());
}

std::string summary_of(const JsonNode& report) {
  const JsonNode system = report.at("system");
  const std::string label = text_of(report.at("label"));
  std::string text = fmt::format(
      "{}{} slopes × {} actuators, {}, {:g} Hz, on the {} engine, loop {}. {} frames in {:.1f} s; started {}.",
      label.empty() ? "" : element("b", label) + ": ", grouped(system.at("slopes").number()),
      grouped(system.at("actuators").number()), text_of(system.at("precision")), system.at("rate_hz").number(),
      text_of(report.at("engine")), text_of(report.at("loop")), grouped(report.at("frames").at("total").number()),
      report.at("duration_s").number(), element("time", text_of(report.at("started"))));
  if (const auto strehl = report.find("strehl")) {
    text += fmt::format(" Strehl ratio at {:g} nm: {:.3f} open, {:.3f} closed.", strehl->at("wavelength_nm").number(),
                        strehl->at("open").number(), strehl->at("closed").number());
  }
  return text;
}

std::string rank_tables(std::span<const StoredRun> runs, const Row& titles) {
  std::string tables;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto ranks = runs[run].report.find("ranks");
    if (!ranks) continue;
    std::vector<Row> rows;
    for (const JsonNode& rank : ranks->items()) {
      const Row names = mapped(rank.at("sensors").items(), text_of);
      Row& row = rows.emplace_back(Row{fmt::format("{} on {}, {}: {}", rows.size(), text_of(rank.at("host")),
                                                   text_of(rank.at("engine")), fmt::join(names, ", "))});
      for (const char* part : {"compute_us", "exchange_us"}) {
        for (const char* key : {"p50", "max"}) {
          const JsonNode figure = rank.at(part).at(key);
          row.push_back(figure.is_null() ? "–" : fmt::format("{:.1f}", figure.number()));
        }
      }
      for (const char* key : {"last", "held", "late"}) row.push_back(grouped(rank.at(key).number()));
    }
    const std::string title = run + 1 < titles.size() ? titles[run + 1] + ": rank" : "rank";
    tables +=
        table("numbers", {title, "compute p50, µs", "max", "exchange p50, µs", "max", "last", "held", "late"}, rows);
  }
  return tables;
}

std::string outcome_table(std::span<const StoredRun> runs, const Row& titles) {
  std::vector<Row> rows = side_by_side(runs, outcomes_of);
  std::erase_if(rows, [](const Row& row) {
    return row[0].starts_with("&emsp;") &&
           std::all_of(row.begin() + 1, row.end(), [](const auto& n) { return n == "0"; });
  });
  return table("numbers", titles, rows);
}

std::string host_table(std::span<const StoredRun> runs, const Row& titles) {
  return table("facts", titles, side_by_side(runs, host_of));
}

}  // namespace tau0::html
