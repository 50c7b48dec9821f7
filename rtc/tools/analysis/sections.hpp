// The estimators of an analysis. The loop must outlive each.
#pragma once

#include <filesystem>

#include "rtc/tools/analysis/findings.hpp"

namespace tau0::analysis {

/// One subject of an analysis. If its constructor or `conclude` throws InputError, the message and the hint become a
/// limit, the keys that it has not set stay null, and the other sections go on.
class Section {
 public:
  virtual ~Section() = default;
  /// In memory that does not grow with the run.
  virtual void add(const Block& block) = 0;
  virtual void conclude(Findings& findings) = 0;
};

/// r0, the outer scale, the seeing and the subapertures' gains. The others need its results.
std::unique_ptr<Section> make_slope_section(const Loop& loop);
/// The wind and the coherence time.
std::unique_ptr<Section> make_wind_section(const Loop& loop);
/// The Cn² profile, from several sensors.
std::unique_ptr<Section> make_profile_section(const Loop& loop);
/// The modes' PSDs, vibrations, noise, rejection and the Strehl ratio. It writes spectra.fits, modes.fits and psf.fits
/// into `out`.
std::unique_ptr<Section> make_modal_section(const Loop& loop, const std::filesystem::path& out);

}  // namespace tau0::analysis
