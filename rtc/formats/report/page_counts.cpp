// The section of report.html on saturated actuators and dark windows.
#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/count_summary.hpp"
#include "rtc/formats/report/page_sections.hpp"

namespace tau0::html {
namespace {

struct CountKind {
  const char* key;
  const char* devices;
  const char* state;
  const char* item;
  const char* counted;
};

std::string plot_counts(const JsonNode& report, const CountKind& kind, std::size_t series) {
  const std::vector<JsonNode> devices = report.at(kind.devices).items();
  std::string text;
  for (std::size_t device = 0; const JsonNode& list : report.at(kind.key).items(0, devices.size())) {
    const std::string name = text_of(devices[device++].at("name"));
    const auto counts = mapped(list.items(), [](const JsonNode& count) {
      return static_cast<std::uint64_t>(count.whole(0, std::int64_t{1} << 53));
    });
    const CountSummary summary = summarize_counts(counts);
    if (summary.affected == 0) continue;
    Trace dots{.kind = Trace::Kind::dots, .series = series};
    for (std::size_t index = 0; index < counts.size(); ++index) {
      if (counts[index] > 0) dots.points.emplace_back(index, counts[index]);
    }
    text += element("p", fmt::format("<b>{}</b> {} {}.", name, kind.state, summary.describe(kind.item, kind.counted)));
    text += draw({.x = Axis{kind.item},
                  .y = Axis{fmt::format("{}s", kind.counted)},
                  .is_wide = true,
                  .traces = {dots},
                  .rules = {{.is_upright = true, .value = static_cast<double>(counts.size() - 1), .label = "last"}}});
  }
  return text;
}

}  // namespace

std::string saturation_and_darkness(const StoredRun& run, std::size_t series) {
  if (!run.report.find("saturated_commands")) return element("p", "The release that made this run did not count them.");
  const std::string text =
      plot_counts(run.report, {"saturated_commands", "mirrors", "was saturated at", "actuator", "command"}, series) +
      plot_counts(run.report, {"dark_frames", "sensors", "was dark in", "window", "frame"}, series);
  return text.empty() ? element("p", "No actuator was saturated, and no window was dark.") : text;
}

}  // namespace tau0::html
