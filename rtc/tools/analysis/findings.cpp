#include "rtc/tools/analysis/findings.hpp"

#include <fmt/core.h>

#include "rtc/formats/report/markup.hpp"
#include "rtc/formats/report/page_style.hpp"
#include "rtc/tools/analysis/plots.hpp"

namespace tau0::analysis {
namespace {

constexpr int analysis_format = 1;

std::string count_text(std::uint64_t count) {
  return html::grouped(static_cast<double>(count));
}

void state_frames(const Account& account, Findings& findings) {
  const auto percent = [&](std::uint64_t count) {
    return 100.0 * static_cast<double>(count) / static_cast<double>(account.used);
  };
  if (account.gaps > 0 || percent(account.total - std::min(account.total, account.used)) > 5) {
    findings.limit(fmt::format("the telemetry has gaps: {} of {} frames are used, in {} unbroken runs",
                               count_text(account.used), count_text(account.total), count_text(account.gaps + 1)));
  }
  if (account.bridged > 0) {
    findings.limit(
        fmt::format("{} frames in short gaps were filled in with the frame before", count_text(account.bridged)));
  }
  if (percent(account.saturated) >= 1) {
    findings.limit(fmt::format("a mirror was saturated in {:.0f}% of the frames, so the loop was not linear there",
                               percent(account.saturated)));
  }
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

Findings::Findings(const Loop& loop, const Account& account)
    : source_(loop.source), account_(account), limits_(loop.assumptions) {
  const double seconds = static_cast<double>(account.used) / loop.system.rate_hz;
  json_ = {{"format", analysis_format},
           {"source", source_},
           {"rate_hz", loop.system.rate_hz},
           {"seconds", rounded(seconds)},
           {"frames",
            {{"total", account.total},
             {"used", account.used},
             {"closed", account.closed},
             {"saturated", account.saturated},
             {"bridged", account.bridged},
             {"gaps", account.gaps},
             {"versions", account.versions}}},
           {"limits", nullptr}};
  show("frames", fmt::format("{} of {} used ({:.3g} s), {} with the loop closed", count_text(account.used),
                             count_text(account.total), seconds, count_text(account.closed)));
  state_frames(account, *this);
  if (loop.clipped_share > 0.05)
    limit(fmt::format("a camera was saturated in {:.0f}% of its windows", 100 * loop.clipped_share));
}

void Findings::state(const std::string& key, const std::string& label, const Estimate& estimate,
                     const std::string& unit) {
  if (!std::isfinite(estimate.value) || !std::isfinite(estimate.error))
    return limit("no " + label + ": the fit failed");
  estimates_[key] = estimate;
  put(key, json_of(estimate));
  show(label, text_of(estimate) + (unit.empty() ? "" : " ") + unit);
}

std::optional<Estimate> Findings::stated(const std::string& key) const {
  const auto found = estimates_.find(key);
  return found == estimates_.end() ? std::nullopt : std::optional(found->second);
}

void Findings::show(const std::string& label, const std::string& text) {
  figures_.emplace_back(label, text);
}

void Findings::put(const std::string& key, Json value) {
  json_[key] = std::move(value);
}

void Findings::limit(const std::string& text) {
  limits_.push_back(text);
}

void Findings::attempt(const std::string& subject, const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    limit(refusal_of(subject, error));
  }
}

bool Findings::has(const std::string& key) const {
  return json_.contains(key) && !json_.at(key).is_null();
}

void Findings::add_part(const std::string& title, const std::string& markup) {
  parts_ += html::element("section", html::element("h2", html::escaped(title)) + markup);
}

std::string Findings::json() const {
  Json whole = json_;
  whole["limits"] = limits_;
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Findings::page() const {
  std::vector<html::Row> rows;
  rows.reserve(figures_.size());
  for (const auto& [label, text] : figures_) rows.emplace_back(html::Row{html::escaped(label), html::escaped(text)});
  std::string limits;
  for (const std::string& text : limits_) limits += html::element("li", html::escaped(text));
  if (!limits.empty()) limits = html::element(R"(div class="warning")", "Limits" + html::element("ul", limits));
  const std::string title = html::escaped("Analysis of " + source_);
  const std::string head = R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width">)" +
                           html::element("title", title) + html::element("style", html::style_sheet);
  const std::string body = html::element("h1", title) + html::table("facts", {}, rows) +
                           aside("Each error is one standard deviation.") + limits + parts_;
  return "<!DOCTYPE html>\n" +
         html::element(R"(html lang="en")", html::element("head", head) + html::element("body", body));
}

std::string Findings::summary() const {
  std::string lines;
  for (const auto& [label, text] : figures_) lines += fmt::format("{:<24} {}\n", label, text);
  for (const std::string& text : limits_) lines += "limit: " + text + "\n";
  return lines;
}

}  // namespace tau0::analysis
