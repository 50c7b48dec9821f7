// Describes the loop that is analysed, from its telemetry and the user's files and options.
#pragma once

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::analysis {

class TelemetrySource;

struct TelemetryOptions {
  std::optional<std::string> folder;  ///< A recording; or else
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
  double clipped_share = 0;              ///< Of the subapertures, in a recording's first pixel frames.
  std::vector<std::string> assumptions;  ///< What was not given, and what is assumed for it.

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

algebra::Dense to_dense(const Matrix& matrix);

}  // namespace tau0::analysis
