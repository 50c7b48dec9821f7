// Turns a design into a controller's parameters, and those into settings for the control interface.
#pragma once

#include <filesystem>

#include "rtc/formats/config/update.hpp"
#include "rtc/tools/analysis/modal_law.hpp"
#include "rtc/tools/tuning/design.hpp"

namespace tau0::tuning {

/// The loop's parameters with this design. The controller's gain becomes the highest mode's, and the matrix has the
/// others' shares of that. A new filter holds the leak, which the controller would apply to a notch's poles too.
Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const analysis::ModalLaw& law,
                       const Design& design, double optical_gain);

/// The settings that give a controller this gain, leak, filters and matrix. It writes the matrix to `path`.
std::vector<Setting> settings_of(const System& system, const Parameters& parameters, const std::filesystem::path& path);

}  // namespace tau0::tuning
