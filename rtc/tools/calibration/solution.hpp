// From measurements to what a controller takes and a user keeps: the reconstructor, its settings, and the findings.
#pragma once

#include <optional>

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/calibration/check.hpp"
#include "rtc/tools/calibration/interaction.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::calibration {

constexpr const char* pseudo_interaction_key = "controller.pseudo_open_loop.interaction";

struct Wishes {
  reconstruction::Settings settings;
  algebra::Dense modes;              ///< That were measured; none for a zonal matrix.
  std::optional<Optics> tomography;  ///< In place of least squares.
};

bool has_several_altitudes(const Optics& optics);

/// Throws Error if the matrix gives no sound reconstructor.
reconstruction::Reconstructor solve(const System& system, const MeasuredInteraction& measured, const Wishes& wishes);

/// `matrix` is actuators × slopes in tau0's conventions, whatever the configuration declares.
std::vector<Setting> matrix_settings(const RemoteLoop& loop, std::span<const float> matrix);
/// For pseudo open-loop control, which has one delay: the mean over the actuators.
Setting delay_setting(const System& system, std::span<const Delay> delays);

struct Findings {
  std::span<const Delay> delays;
  const MeasuredInteraction* interaction = nullptr;
  std::optional<Checked> checked;
};

/// As JSON; docs/calibration.md has the keys.
std::string describe_findings(const System& system, const Findings& findings);

}  // namespace tau0::calibration
