// The single steps of a calibration. Each connects to a running controller, measures, and writes or sets its result.
// A step that fails, or that a signal stops, leaves the files and the controller's parameters as they were.
#pragma once

#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"

namespace tau0::calibration {

constexpr std::size_t default_raw_frames = 16;

/// A step reads only the options that its command has.
struct StepOptions {
  Connection connection;
  std::optional<std::string> out;
  bool applies = false;               ///< The result is set in the controller.
  std::optional<std::string> sensor;  ///< By default, all.
  std::size_t frames = default_frames;
  bool allows_light = false;
  std::optional<double> threshold_sigmas;
  PokeOptions pokes;
  std::optional<std::string> matrix;  ///< To check in place of the controller's.
  bool is_transposed = false;
};

/// The one of this name, or else all; but if pixels are needed, only those that have any. Throws InputError.
std::vector<std::size_t> chosen_sensors(const System& system, const std::optional<std::string>& name,
                                        bool needs_pixels);

void run_frame_step(const StepOptions& options, ProgressListener& listener);
void run_dark_step(const StepOptions& options, ProgressListener& listener);
void run_spot_step(const StepOptions& options, ProgressListener& listener);
void run_reference_step(const StepOptions& options, ProgressListener& listener);
void run_delay_step(const StepOptions& options, ProgressListener& listener);
void run_interaction_step(const StepOptions& options, ProgressListener& listener);
/// Throws Error unless the loop is safe to close.
void run_check_step(const StepOptions& options, ProgressListener& listener);

}  // namespace tau0::calibration
