// Checks a closed loop's delay and interaction matrix against its own telemetry. The sensor's noise is white, and looks
// so in the pseudo open loop only if the commands were taken out rightly.
#pragma once

#include "rtc/tools/analysis/watch.hpp"

namespace tau0::analysis {

/// Both may be empty: a bright star in a fast wind shows no noise floor.
struct ModelCheck {
  /// On this star, over that in the interaction matrix. A threshold cuts off a faint spot's wings, which raises it.
  std::optional<Estimate> sensor_gain;
  std::optional<std::string> doubt;

  /// What to allow for: the sensor's gain if that is clearly not 1.
  [[nodiscard]] double clear_gain() const noexcept;
};

ModelCheck check_model(const ModalSpectra& spectra, const Law& law);

/// Makes the spectra those of the wavefront itself, and the law's gains the true ones, if the sensor has this gain.
void apply_sensor_gain(ModalSpectra& spectra, Law& law, double gain);

}  // namespace tau0::analysis
