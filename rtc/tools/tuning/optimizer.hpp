// One round of `tau0 optimize`: from telemetry to a proposal, its trial, its summary and its files.
#pragma once

#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/tuning/design.hpp"
#include "rtc/tools/tuning/trial.hpp"

namespace tau0::tuning {

class Optimizer {
 public:
  /// Reads the input, which must outlive this, to its end. Throws InputError if it supports no proposal.
  Optimizer(analysis::TelemetryReader& input, const DesignLimits& options);

  /// Whether the proposal is expected to do clearly better than the law in force.
  [[nodiscard]] bool is_worthwhile() const;
  /// Throws InputError unless the loop was closed, with one law throughout.
  const TrialResult& apply(const control::Client& client);

  [[nodiscard]] std::string summary() const;
  /// Of `apply`.
  [[nodiscard]] std::string outcome() const;
  /// Writes optimize.json and the arrays, and returns the words that `tau0 ctl set` needs to apply them.
  [[nodiscard]] std::vector<std::string> write(const std::filesystem::path& folder) const;

 private:
  /// Reads the input. It sets `check_`, and scales the gains of `law_`.
  analysis::ModalSpectra measure(analysis::TelemetryReader& input);
  /// Of a measured residual's variance: the rms without the sensor's noise.
  [[nodiscard]] double true_rms(double variance) const;
  [[nodiscard]] std::string rms_text(double variance) const;
  [[nodiscard]] analysis::Json lines_json() const;

  const analysis::Loop& loop_;
  analysis::ModalAccumulator accumulator_;
  analysis::ModalLaw law_;
  analysis::ModelCheck check_;
  analysis::ModalSpectra spectra_;
  Designer designer_;
  Design in_force_;
  Proposal proposal_;
  Parameters tuned_;
  std::vector<std::string> limits_;
  std::optional<TrialResult> trial_result_;
};

}  // namespace tau0::tuning
