// The estimators that an analysis runs over the telemetry. The loop must outlive each.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/results.hpp"

namespace tau0::analysis {

/// If the constructor or `report` throws InputError, its message and hint become a stated limit of the analysis, the
/// keys that it has not set stay null, and the other estimators go on.
class Estimator {
 public:
  virtual ~Estimator() = default;
  /// Its memory does not grow with the run.
  virtual void add(const Block& block) = 0;
  virtual void report(Results& results) = 0;
};

/// r0, the outer scale, the seeing and the subapertures' gains. The others need its results.
std::unique_ptr<Estimator> make_slope_estimator(const Loop& loop);
/// The wind and the coherence time.
std::unique_ptr<Estimator> make_wind_estimator(const Loop& loop);
/// The Cn² profile, from several sensors.
std::unique_ptr<Estimator> make_profile_estimator(const Loop& loop);
/// The modes' PSDs, vibrations, noise, rejection and the Strehl ratio. It writes spectra.fits, modes.fits and psf.fits
/// into `out`.
std::unique_ptr<Estimator> make_modal_estimator(const Loop& loop, const std::filesystem::path& out);

}  // namespace tau0::analysis
