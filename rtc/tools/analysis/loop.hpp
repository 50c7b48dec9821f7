// Describes the loop that is analysed, from its telemetry and the user's files and options.
#pragma once

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/config/optics.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {
class ArrayFile;
}

namespace tau0::analysis {

class TelemetrySource;

/// Only for another controller's telemetry.
struct OutsideOptions {
  std::optional<std::string> slopes, commands, frame_numbers, control_matrix, grid;  ///< Arrays.
  std::optional<std::string> sensor;                                                 ///< Of an AOT file.
  std::optional<std::string> slope_unit;
  std::optional<double> rate_hz;
  std::optional<double> window_px;
  bool is_open_loop = false;

  bool operator==(const OutsideOptions&) const = default;
};

struct TelemetryOptions {
  std::optional<std::string> folder;  ///< A recording, an AOT file or a folder of arrays; or else
  std::optional<std::string> at;      ///< a controller's ADDRESS:PORT.
  std::optional<std::string> token_file;
  bool takes_history = true;  ///< Live: begin with the frames that the controller still holds.
  std::optional<std::uint32_t> first_frame;
  std::optional<std::uint64_t> frames;  ///< How many to read, used or not. By default, all.

  std::optional<std::string> optics;       ///< By default the recording's optics.json, if it has one.
  std::optional<std::string> interaction;  ///< Likewise its interaction.fits.
  std::optional<double> delay_frames;
  // In place of an optics file.
  std::optional<double> diameter_m;
  std::optional<double> obstruction;
  std::optional<double> pixel_arcsec;
  OutsideOptions outside;
  bool may_negate_slopes = false;  ///< Another controller's. Not if a matrix for that controller is to be written.
};

/// Why the telemetry cannot give something, and what would.
struct Obstacles {
  std::optional<InputError> lenslets;  ///< To all that needs a Shack-Hartmann's geometry.
  std::optional<InputError> r0;
  std::optional<InputError> modes;
  std::optional<InputError> law;  ///< The parameters do not describe the control law.
  std::optional<InputError> tuning;
};

inline void refuse_if(const std::optional<InputError>& obstacle) {
  if (obstacle) throw InputError(*obstacle);
}

/// A DM's influence functions, as an AOT file has them: actuators × height × width, across the telescope's diameter.
struct InfluenceImages {
  std::shared_ptr<ArrayFile> images;  ///< Or null.
  std::size_t first_actuator = 0;
  bool has_commands_in_metres = false;
};

/// What a fit to another controller's telemetry has found, beside the loop's parameters.
struct IdentifiedLaw {
  int shift_frames = 0;  ///< By how many rows its commands follow their slopes.
  double misfit = 0;     ///< The share of the variance of the commands' steps that the law leaves.
  bool is_delay_measured = false;
};

/// What stays the same throughout an analysis.
struct Loop {
  std::string source;  ///< The folder or the address.
  System system;
  /// Those of the first closed loop, or else the last. Its matrix may be read through `rows` only. A running controller
  /// gives just the mode, the control law with its modal keys, blocks and predictor, the base and the references.
  std::shared_ptr<const Parameters> parameters;
  /// Slopes × actuators. Empty if there is none, and then no command may move.
  std::vector<float> interaction;
  bool is_interaction_measured = false;  ///< Else it is the pseudo-inverse of the reconstructor.
  bool is_interaction_zonal = false;     ///< Else it has only the part of each actuator that the controlled modes span.
  std::vector<double> delay_frames;      ///< For each mirror: from a frame until the WFS sees its command.
  /// Without an optics file it has no mirrors. Its atmosphere and vibrations must not be used: they are being
  /// estimated.
  std::optional<Optics> optics;
  double clipped_share = 0;                 ///< Of the subapertures, in a recording's first pixel frames.
  std::vector<std::string> assumptions;     ///< What was not given, and what is assumed for it.
  std::vector<std::size_t> absent_sensors;  ///< Optional ones at the loop's rate that are lost in most frames.
  bool is_delay_stated = false;             ///< By an option or a file.

  Obstacles obstacles;

  // Of another controller's telemetry.
  bool is_outside = false;
  std::optional<IdentifiedLaw> identified;
  InfluenceImages influence;
  std::vector<double> windows;  ///< For `window`.

  /// A subaperture's field of view, in the unit of its slopes; 0 if it is not known.
  [[nodiscard]] double window(std::size_t sensor) const noexcept {
    return is_outside ? windows[sensor] : system.sensors[sensor].window;
  }
  /// A slow sensor's slopes are held, so they have neither a frame's noise nor its delay.
  [[nodiscard]] bool is_analysed(std::size_t sensor) const noexcept {
    return !system.sensors[sensor].is_slow() && std::ranges::count(absent_sensors, sensor) == 0;
  }
  [[nodiscard]] bool has_mirror_model() const noexcept { return optics && !optics->mirrors.empty(); }
  /// Whether this sensor's slopes are plain centres of gravity, and not another centroider's or a plug-in's.
  [[nodiscard]] bool has_plain_centroids(std::size_t sensor) const noexcept;
};

/// What to say if `Loop::optics` is needed, but empty.
constexpr const char* missing_dimensions =
    "the telescope's diameter and the sensors' pixel scale are missing: give --optics FILE, or --diameter and "
    "--pixel-arcsec";

/// What a recording's folder may hold for an analysis.
constexpr const char* kept_optics_name = "optics.json";
constexpr const char* kept_interaction_name = "interaction.fits";

/// Throws InputError if they do not fit each other.
Loop describe_loop(const TelemetryOptions& options, TelemetrySource& source);

/// Why the control law cannot be modelled, if a sensor has its own rate or gain.
std::optional<InputError> obstacle_of_sensors(const System& system, const Parameters& parameters);

/// From --optics, or from the options that stand in for it.
std::optional<Optics> optics_of(const TelemetryOptions& options, const System& system);

algebra::Dense to_dense(const Matrix& matrix);
/// Of a control matrix's largest singular value. Smaller ones are the rounding of f32 or f16.
constexpr double rounding_share = 3.1623e-4;
/// (rows·rowsᵀ)⁺·rows, without the singular values below this share of the largest. It takes a control matrix to the
/// responses, and those to a control matrix.
algebra::Dense dual_rows(const algebra::Dense& rows, double least_share);

}  // namespace tau0::analysis
