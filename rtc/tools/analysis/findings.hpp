// What an analysis has found, as it goes into analysis.json, onto the page and to the terminal; and the sections that
// find it.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <functional>
#include <map>

#include "rtc/base/error.hpp"
#include "rtc/tools/analysis/correlator.hpp"
#include "rtc/tools/analysis/input.hpp"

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

/// A fit to the whole run, and the same fit with each stretch left out in turn.
template <class Fit>
struct Jackknife {
  Fit best;
  std::vector<Fit> trials;

  /// Of a figure that follows from a fit. `model_error` is what no length of run would take away.
  template <class Figure>
  [[nodiscard]] Estimate estimate(Figure figure, double model_error) const {
    std::vector<double> values(trials.size());
    std::ranges::transform(trials, values.begin(), figure);
    return {figure(best), std::hypot(jackknife_error(values), model_error)};
  }
};

/// "no `subject`: …", with the error's message and hint.
std::string refusal_of(const std::string& subject, const InputError& error);

class Findings {
 public:
  Findings(const Loop& loop, const Account& account);

  [[nodiscard]] const Account& account() const noexcept { return account_; }
  /// A figure under a key of its own, which the page's first table and the terminal show too.
  void state(const std::string& key, const std::string& label, const Estimate& estimate, const std::string& unit);
  /// One that an earlier section has stated, such as "r0_m" or "outer_scale_m".
  [[nodiscard]] std::optional<Estimate> stated(const std::string& key) const;
  /// A line for that table and the terminal alone.
  void show(const std::string& label, const std::string& text);
  /// Anything else for analysis.json.
  void put(const std::string& key, Json value);
  /// A sentence on what is missing or not to be trusted, and why.
  void limit(const std::string& text);
  /// If the action throws InputError, that becomes the limit "no `subject`: …".
  void attempt(const std::string& subject, const std::function<void()>& action);
  /// Whether an earlier section has set this key.
  [[nodiscard]] bool has(const std::string& key) const;
  /// A part of the page. The title is plain text.
  void add_part(const std::string& title, const std::string& markup);

  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string page() const;
  [[nodiscard]] std::string summary() const;

 private:
  std::string source_;
  Account account_;
  Json json_;
  std::map<std::string, Estimate> estimates_;
  std::vector<std::pair<std::string, std::string>> figures_;  ///< Each has a label and a text.
  std::vector<std::string> limits_;
  std::string parts_;
};

}  // namespace tau0::analysis
