#include "rtc/tools/doctor/diagnosis.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <sstream>

namespace tau0::doctor {
namespace {

constexpr int diagnosis_format = 1;
constexpr std::array<const char*, 4> status_names{"ok", "unknown", "advice", "problem"};
constexpr std::array<const char*, 3> basis_names{"stated", "measured", "modelled"};
constexpr std::size_t text_margin = 25;
constexpr std::size_t text_width = 110;

const char* name_of(Status status) {
  return status_names.at(static_cast<std::size_t>(status));
}

std::string wrapped(const std::string& text) {
  std::istringstream words(text);
  std::string lines;
  std::size_t column = text_margin;
  for (std::string word; words >> word; column += word.size() + 1) {
    if (!lines.empty() && column + word.size() > text_width) {
      lines.append("\n").append(text_margin, ' ');
      column = text_margin;
    } else if (!lines.empty()) {
      lines += ' ';
    }
    lines += word;
  }
  return lines;
}

std::vector<std::string> all_boot_parameters(const Diagnosis& diagnosis) {
  std::vector<std::string> all;
  for (const Finding& finding : diagnosis.findings) {
    for (const std::string& parameter : finding.boot_parameters) {
      if (std::ranges::count(all, parameter) == 0) all.push_back(parameter);
    }
  }
  return all;
}

}  // namespace

Finding& Finding::add(Status more, const std::string& text, const std::string& cure) {
  status = std::max(status, more);
  found.append(found.empty() ? "" : "; ").append(text);
  if (!cure.empty() && std::ranges::count(cures, cure) == 0) cures.push_back(cure);
  return *this;
}

std::size_t Diagnosis::count(Status status) const {
  return static_cast<std::size_t>(std::ranges::count(findings, status, &Finding::status));
}

std::string to_text(const Diagnosis& diagnosis) {
  std::string text;
  for (const Finding& finding : diagnosis.findings) {
    text += fmt::format("{:<9}{:<16}{}\n", name_of(finding.status), finding.topic, wrapped(finding.found));
    // A cure stays on one line, to be copied.
    for (const std::string& cure : finding.cures) text += fmt::format("{:>{}}{}\n", "cure: ", text_margin, cure);
  }
  const std::size_t problems = diagnosis.count(Status::problem);
  text += fmt::format("\n{} {}, {} with advice, {} unknown, {} ok\n", problems, problems == 1 ? "problem" : "problems",
                      diagnosis.count(Status::advice), diagnosis.count(Status::unknown), diagnosis.count(Status::ok));
  if (const auto boot = all_boot_parameters(diagnosis); !boot.empty())
    text += fmt::format("all boot parameters: {}\n", fmt::join(boot, " "));
  return text;
}

std::string to_json(const Diagnosis& diagnosis) {
  using Json = nlohmann::ordered_json;
  Json root = {{"format", diagnosis_format},
               {"engine", diagnosis.engine},
               {"engine_cpus", diagnosis.engine_cpus},
               {"counts", Json::object()},
               {"boot_parameters", all_boot_parameters(diagnosis)},
               {"findings", Json::array()}};
  for (const Status status : {Status::problem, Status::advice, Status::unknown, Status::ok})
    root["counts"][name_of(status)] = diagnosis.count(status);
  for (const Finding& finding : diagnosis.findings) {
    Json entry = {{"topic", finding.topic},
                  {"status", name_of(finding.status)},
                  {"found", finding.found},
                  {"cures", finding.cures}};
    for (const Figure& figure : finding.figures)
      entry[basis_names.at(static_cast<std::size_t>(figure.basis))][figure.name] = figure.value;
    root["findings"].push_back(entry);
  }
  return root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string bytes_text(double bytes) {
  if (bytes < 1e6) return fmt::format("{:.0f} kB", bytes / 1e3);
  if (bytes < 1e9) return fmt::format("{:.{}f} MB", bytes / 1e6, bytes < 1e8 ? 1 : 0);
  return fmt::format("{:.1f} GB", bytes / 1e9);
}

}  // namespace tau0::doctor
