// Collects the results of an analysis, and formats them for analysis.json, analysis.html and the terminal.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <functional>
#include <map>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/analysis/correlator.hpp"
#include "rtc/tools/analysis/telemetry_reader.hpp"

namespace tau0::analysis {

using Json = nlohmann::ordered_json;

struct Estimate {
  double value = 0;
  double error = 0;  ///< One standard deviation.
};

/// {"value": …, "error": …}, to six digits.
Json json_of(const Estimate& estimate);
/// "0.152 ± 0.004", to the digits that the error leaves.
std::string text_of(const Estimate& estimate);
/// To six digits.
double rounded(double value);
/// The root of a variance.
Estimate rms_of(const Estimate& variance);

/// A fit to the whole run, and the same fit with each segment left out in turn.
template <class Fit>
struct Jackknife {
  Fit best;
  std::vector<Fit> trials;

  /// Of a figure that follows from a fit. `model_error` is what no length of run would take away.
  template <class Figure>
  [[nodiscard]] Estimate estimate(Figure figure, double model_error) const {
    return {figure(best), std::hypot(jackknife_error(mapped(trials, figure)), model_error)};
  }
};

/// "no `subject`: …", with the error's message and hint.
std::string refusal_of(const std::string& subject, const InputError& error);

class Results {
 public:
  Results(const Loop& loop, const FrameCounts& counts);

  [[nodiscard]] const FrameCounts& counts() const noexcept { return counts_; }
  /// Sets a key, and adds a line to the summary that the page and the terminal show. It replaces an earlier one.
  void add_estimate(const std::string& key, const std::string& label, const Estimate& estimate,
                    const std::string& unit);
  /// One that an earlier estimator has added, such as "r0_m".
  [[nodiscard]] std::optional<Estimate> estimate(const std::string& key) const;
  /// Adds to the summary alone.
  void add_line(const std::string& label, const std::string& text) { summary_lines_.emplace_back(label, text); }
  /// Sets any other key of analysis.json.
  void set(const std::string& key, Json value) { json_[key] = std::move(value); }
  /// A sentence on what is missing or not to be trusted, and why.
  void add_limit(const std::string& text) { limits_.push_back(text); }
  /// If the action throws InputError, that becomes the limit "no `subject`: …".
  void attempt(const std::string& subject, const std::function<void()>& action);
  /// Whether an earlier estimator has set this key.
  [[nodiscard]] bool has(const std::string& key) const { return json_.contains(key) && !json_.at(key).is_null(); }
  /// Adds a section to the page. The title is plain text.
  void add_html(const std::string& title, const std::string& markup);

  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string page() const;
  [[nodiscard]] std::string summary() const;

 private:
  std::string source_;
  FrameCounts counts_;
  Json json_;
  std::map<std::string, Estimate> estimates_;
  std::vector<std::pair<std::string, std::string>> summary_lines_;  ///< Each has a label and a text.
  std::vector<std::string> limits_;
  std::string parts_;
};

}  // namespace tau0::analysis
