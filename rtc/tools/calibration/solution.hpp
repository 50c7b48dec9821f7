// From measurements to results: the checked reconstructor, the settings for the controller, and calibration.json.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"
#include "rtc/tools/reconstruction/split_tomography.hpp"

namespace tau0::calibration {

using reconstruction::polc_interaction_key;

struct InversionPlan {
  reconstruction::Settings settings;
  std::optional<Optics> tomography;  ///< In place of least squares.
  reconstruction::LowOrderChoice low_orders;
};

struct Solution {
  reconstruction::Reconstructor reconstructor;
  CheckResult check;
};

/// Inverts the matrix, checks the result on the mirrors, and reports both. Throws Error unless it is sound.
/// For a modal loop it first measures the modes, and improves `measured` with them.
Solution solve_and_check(PokeSequencer& sequencer, std::span<const Delay> delays, const InteractionPlan& plan,
                         MeasuredInteraction& measured, const InversionPlan& inversion);

/// `matrix` is actuators, or modes, × slopes in tau0's conventions, whatever the configuration declares.
std::vector<Setting> matrix_settings(const RemoteLoop& loop, std::span<const float> matrix);
/// For pseudo open-loop control (POLC), which has one delay: the mean over the actuators.
Setting delay_setting(const System& system, std::span<const Delay> delays);

/// `interaction` may be null. docs/calibration.md has the keys.
std::string results_json(std::span<const Delay> delays, const MeasuredInteraction* interaction,
                         const std::optional<CheckResult>& check);

}  // namespace tau0::calibration
