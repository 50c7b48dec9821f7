#include "rtc/tools/analysis/results.hpp"

#include <fmt/format.h>

#include "rtc/formats/report/markup.hpp"
#include "rtc/formats/report/page_style.hpp"
#include "rtc/tools/analysis/plots.hpp"

namespace tau0::analysis {
namespace {

constexpr int analysis_format = 1;

std::string count_text(std::uint64_t count) {
  return html::grouped(static_cast<double>(count));
}

void report_frames(const FrameCounts& counts, Results& results) {
  const auto percent = [&](std::uint64_t count) {
    return 100.0 * static_cast<double>(count) / static_cast<double>(counts.used);
  };
  if (counts.gaps > 0 || percent(counts.total - std::min(counts.total, counts.used)) > 5) {
    results.add_limit(fmt::format("the telemetry has gaps: {} of {} frames are used, in {} unbroken runs",
                                  count_text(counts.used), count_text(counts.total), count_text(counts.gaps + 1)));
  }
  if (counts.starless > 0)
    results.add_limit(
        fmt::format("{} frames in which a guide star was lost are left out", count_text(counts.starless)));
  if (counts.bridged > 0) {
    results.add_limit(
        fmt::format("{} frames in short gaps were filled in with the frame before", count_text(counts.bridged)));
  }
  if (percent(counts.gain_cut) >= 1) {
    results.add_limit(fmt::format(
        "a guard had lowered the gain in {:.0f}% of the frames, so the optical gain and the rejection are too low",
        percent(counts.gain_cut)));
  }
  if (percent(counts.saturated) >= 1) {
    results.add_limit(fmt::format("a mirror was saturated in {:.0f}% of the frames, so the loop was not linear there",
                                  percent(counts.saturated)));
  }
}

void report_identified(const Loop& loop, const IdentifiedLaw& found, Results& results) {
  const Parameters& law = *loop.parameters;
  results.set("identified", {{"gain", law.gain},
                             {"leak", law.leak},
                             {"numerator", mapped(law.law(0).numerator, rounded)},
                             {"denominator", mapped(law.law(0).denominator, rounded)},
                             {"shift_frames", found.shift_frames},
                             {"delay_frames", loop.delay_frames[0]},
                             {"delay_measured", found.is_delay_measured},
                             {"misfit", rounded(found.misfit)}});
  std::string text = fmt::format("gain {:.3g}, {}, delay {:g} frames{}", law.gain,
                                 law.law(0).is_integrator() ? fmt::format("leak {:.3g}", law.leak) : "an IIR filter",
                                 loop.delay_frames[0], found.is_delay_measured ? " (from the PSDs)" : "");
  if (found.shift_frames != 0) text += fmt::format("; the commands are stored {:+} rows on", found.shift_frames);
  results.add_line("control law", text);
}

}  // namespace

double rounded(double value) {
  return std::isfinite(value) ? std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr) : value;
}

Json json_of(const Estimate& estimate) {
  return {{"value", rounded(estimate.value)}, {"error", rounded(estimate.error)}};
}

std::string text_of(const Estimate& estimate) {
  const double place = std::isnormal(estimate.error) ? std::floor(std::log10(std::abs(estimate.error) / 3)) : -3;
  if (place < -6) return fmt::format("{:.3g} ± {:.1g}", estimate.value, estimate.error);  // As for commands in metres.
  const int decimals = std::clamp(-static_cast<int>(place), 0, 9);
  return fmt::format("{:.{}f} ± {:.{}f}", estimate.value, decimals, estimate.error, decimals);
}

Estimate rms_of(const Estimate& variance) {
  const double rms = std::sqrt(std::max(variance.value, 0.0));
  return {rms, std::sqrt(rms * rms + variance.error) - rms};
}

std::string refusal_of(const std::string& subject, const InputError& error) {
  return fmt::format("no {}: {}{}{}", subject, error.what(), error.hint().empty() ? "" : "; ", error.hint());
}

Results::Results(const Loop& loop, const FrameCounts& counts)
    : source_(loop.source), counts_(counts), limits_(loop.assumptions) {
  const double seconds = static_cast<double>(counts.used) / loop.system.rate_hz;
  json_ = {{"format", analysis_format},
           {"source", source_},
           {"rate_hz", loop.system.rate_hz},
           {"seconds", rounded(seconds)},
           {"frames",
            {{"total", counts.total},
             {"used", counts.used},
             {"closed", counts.closed},
             {"saturated", counts.saturated},
             {"bridged", counts.bridged},
             {"gaps", counts.gaps},
             {"versions", counts.versions}}},
           {"limits", nullptr}};
  add_line("frames", fmt::format("{} of {} used ({:.3g} s), {} with the loop closed", count_text(counts.used),
                                 count_text(counts.total), seconds, count_text(counts.closed)));
  if (loop.identified) report_identified(loop, *loop.identified, *this);
  report_frames(counts, *this);
  if (loop.clipped_share > 0.05)
    add_limit(fmt::format("a camera was saturated in {:.0f}% of its windows", 100 * loop.clipped_share));
}

void Results::add_estimate(const std::string& key, const std::string& label, const Estimate& estimate,
                           const std::string& unit) {
  if (!std::isfinite(estimate.value) || !std::isfinite(estimate.error))
    return add_limit("no " + label + ": the fit failed");
  estimates_[key] = estimate;
  set(key, json_of(estimate));
  const std::string text = text_of(estimate) + (unit.empty() ? "" : " ") + unit;
  const auto line = std::ranges::find_if(summary_lines_, [&](const auto& known) { return known.first == label; });
  if (line == summary_lines_.end()) return add_line(label, text);
  line->second = text;
}

std::optional<Estimate> Results::estimate(const std::string& key) const {
  const auto found = estimates_.find(key);
  return found == estimates_.end() ? std::nullopt : std::optional(found->second);
}

void Results::attempt(const std::string& subject, const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    add_limit(refusal_of(subject, error));
  }
}

void Results::add_html(const std::string& title, const std::string& markup) {
  parts_ += html::element("section", html::element("h2", html::escaped(title)) + markup);
}

std::string Results::json() const {
  Json whole = json_;
  whole["limits"] = limits_;
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Results::page() const {
  const std::vector<html::Row> rows = mapped(summary_lines_, [](const auto& line) {
    return html::Row{html::escaped(line.first), html::escaped(line.second)};
  });
  std::string limits;
  for (const std::string& text : limits_) limits += html::element("li", html::escaped(text));
  if (!limits.empty()) limits = html::element(R"(div class="warning")", "Limits" + html::element("ul", limits));
  const std::string title = html::escaped("Analysis of " + source_);
  const std::string head = R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width">)" +
                           html::element("title", title) + html::element("style", html::style_sheet());
  const std::string body = html::element("h1", title) + html::table("facts", {}, rows) +
                           aside("Each error is one standard deviation.") + limits + parts_;
  return "<!DOCTYPE html>\n" +
         html::element(R"(html lang="en")", html::element("head", head) + html::element("body", body));
}

std::string Results::summary() const {
  std::string lines;
  for (const auto& [label, text] : summary_lines_) lines += fmt::format("{:<24} {}\n", label, text);
  for (const std::string& text : limits_) lines += "limit: " + text + "\n";
  return lines;
}

}  // namespace tau0::analysis
