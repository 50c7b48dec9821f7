// The estimators that an analysis runs over the telemetry, and the slope estimator's steps. The loop must outlive each.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/results.hpp"
#include "rtc/tools/analysis/sensor_covariance.hpp"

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
/// The modes' PSDs, vibrations, noise, rejection and the Strehl ratio, and r0 if there is no Shack-Hartmann WFS. It
/// writes spectra.fits, modes.fits and psf.fits into `out`.
std::unique_ptr<Estimator> make_modal_estimator(const Loop& loop, const std::filesystem::path& out);

bool has_shack_hartmann(const Loop& loop);
/// Throws InputError unless they have mirrors, all in the pupil, and one sensor on a natural star.
const Optics& optics_on_one_star(const Loop& loop);

struct SubapertureGains {
  std::vector<Estimate> gains;      ///< Those of the good subapertures have a mean of 1.
  std::vector<std::string> faults;  ///< For each subaperture: "dead", "reversed", "weak", "strong", "noisy", or empty.
  double scatter = 0;               ///< The rms of the good gains about 1,
  double error = 0;                 ///< and of their errors.
};

/// Throws InputError if the slopes are not correlated as those of turbulence are.
SubapertureGains solve_gains(const SensorCovariance& sensor);

struct CentroidGain {
  Estimate gain;
  std::string limit;  ///< Why it is only assumed; or empty.
};

/// Throws InputError if it cannot even be assumed, or if the pseudo open-loop slopes rest on a wrong matrix.
CentroidGain find_centroid_gain(const Loop& loop, const Lenslets& lenslets, bool was_closed);

struct CalibratedSensor {
  const SensorCovariance* covariance;
  std::optional<SubapertureGains> gains;
};

/// Throws InputError, which says why, unless enough turbulence has passed the sensor for its statistics to mean
/// anything.
void require_turbulence(const SensorCovariance& sensor);

constexpr double most_r0_error = 0.25;  ///< Relative. With more, no r0 is stated.

/// Adds r0, with this relative error, and the seeing.
void add_seeing(double r0_m, double share, Results& results);

/// Adds r0, the outer scale and the seeing. The sensors have one geometry. Throws InputError if their slopes give no
/// r0.
void report_seeing(const Loop& loop, std::span<const CalibratedSensor> sensors, Results& results);

}  // namespace tau0::analysis
