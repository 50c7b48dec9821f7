// Which parameters tuning owns, and how a design becomes those.
//
// In a modal loop it owns the modal gains. In a zonal loop it owns the loop gain and the matrix. For notches it also
// owns the filters and the leak. All else is the operator's.
#pragma once

#include <filesystem>

#include "rtc/formats/config/update.hpp"
#include "rtc/tools/tuning/design.hpp"

namespace tau0::tuning {

/// Each mode's trim, as in `TunableLaw`. `full_gain` is the `controller.gain` that counts as 1 in a modal loop. Throws
/// InputError if no mode can be tuned.
std::vector<double> trims_of(const analysis::Loop& loop, const analysis::ModalLaw& law, double full_gain);

/// Why the modes cannot get a new filter, or nothing.
std::string obstacle_to_notches(const analysis::Loop& loop, const TunableLaw& law);

/// The loop's parameters with this design. `optical_gain` is a factor that the gains of both `law` and `design` have.
Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const TunableLaw& law,
                       const Design& design, double optical_gain);

/// The settings that take a controller from one of those two sets to the other. Their array is written into `folder`.
std::vector<Setting> settings_of(const System& system, const Parameters& from, const Parameters& to,
                                 const std::filesystem::path& folder);

/// Whether all that those settings have set is still so `now`, and no predictor has taken over.
bool is_still_set(const System& system, const Parameters& from, const Parameters& to, const Parameters& now);

constexpr const char* tuned_matrix_name = "tuned-matrix.fits";
constexpr const char* tuned_gains_name = "tuned-gains.fits";

}  // namespace tau0::tuning
