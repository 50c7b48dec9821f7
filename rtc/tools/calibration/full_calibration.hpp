// All the steps in a row, from the darks to a checked reconstructor. The controller and the folder of results get
// everything, or nothing.
#pragma once

#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::calibration {

struct FullOptions {
  std::optional<std::string> config;    ///< The one that the controller runs. Without it, the controller gives its own.
  std::optional<std::string> geometry;  ///< The type of the sensors, if their geometry is to be found first.
  std::string out;
  Connection connection;
  std::optional<std::string> light_off;  ///< A shell command; without it, the user is asked.
  std::optional<std::string> lamp_on;    ///< Likewise.
  bool keeps_dark = false;
  bool keeps_reference = false;
  bool allows_light = false;
  std::optional<double> threshold_sigmas;
  PokeOptions pokes;
  reconstruction::Settings inversion;
  std::optional<std::string> basis;  ///< Of a modal loop. Without it, the loop stays zonal or keeps its modes.
  bool is_karhunen_loeve = false;
  std::optional<std::string> gains;
  std::vector<std::string> grids;
  std::optional<std::string> optics;
  std::optional<std::string> low_orders;
};

/// The two ways to have the light switched. Each returns once that is done, or throws Error.
struct LightSwitch {
  std::function<void(const std::string& option, const std::string& command)> run_command;
  std::function<void(const std::string& request)> ask_user;  ///< Empty if there is no terminal.
};

/// Throws Error unless the loop is safe to close. If only the gain in force is too high, the results stay.
/// Returns whether the controller has them: for another number of modes it must rebuild its loop, and may refuse.
bool run_full_calibration(const FullOptions& options, const LightSwitch& light, ProgressListener& listener);

}  // namespace tau0::calibration
