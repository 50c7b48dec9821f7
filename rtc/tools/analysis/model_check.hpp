// Checks a closed loop's delay and interaction matrix against its own telemetry, and estimates the optical gain. WFS
// noise is white, and looks so in the pseudo open-loop PSDs only if the commands were subtracted correctly.
#pragma once

#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::analysis {

/// Both may be empty: a bright star in a fast wind shows no noise floor.
struct ModelCheck {
  /// A factor on all modes' `optical_gains`. A threshold cuts off a faint spot's wings, which raises it.
  std::optional<Estimate> optical_gain;
  std::optional<std::string> warning;

  /// The optical gain if it differs significantly from 1, or else 1.
  [[nodiscard]] double significant_gain() const noexcept;
};

ModelCheck check_model(const ModalSpectra& spectra, const ModalLaw& law);

/// The delays, in rising quarters of a frame, with which some optical gain makes the noise floor flat.
std::vector<double> fitting_delays(const ModalSpectra& spectra, const ModalLaw& law);

/// Corrects the spectra and the law's gains for this optical gain.
void apply_optical_gain(ModalSpectra& spectra, ModalLaw& law, double gain);

}  // namespace tau0::analysis
