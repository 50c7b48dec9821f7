// Another controller's telemetry, as its files and the user's options state it. Nothing here has been held against the
// data yet, and the frames stay in their files. All failures are InputErrors.
#pragma once

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/tools/analysis/loop.hpp"

namespace tau0::analysis {

constexpr std::size_t most_outside_values = 100'000;  ///< Of the slopes in a frame, and of the actuators.
constexpr std::size_t most_map_side = 4096;

/// An array with a row for each frame.
struct FrameStream {
  std::shared_ptr<ArrayFile> values;
  bool has_frames_last = false;
  std::shared_ptr<ArrayFile> numbers;  ///< Each frame's, or null.
  std::shared_ptr<ArrayFile> times_s;  ///< Likewise.
  std::vector<std::size_t> in_use;     ///< Where a frame has the values that are wanted; empty for all.

  [[nodiscard]] std::size_t frames() const {
    return has_frames_last ? values->shape().back() : values->shape().front();
  }
  [[nodiscard]] Shape frame_shape() const {
    return {values->shape().begin() + (has_frames_last ? 0 : 1), values->shape().end() - (has_frames_last ? 1 : 0)};
  }
  [[nodiscard]] std::size_t width() const {
    return in_use.empty() ? size_of(values->shape()) / frames() : in_use.size();
  }
  /// So many frames, of `width` values each.
  [[nodiscard]] std::vector<float> read(std::size_t first, std::size_t rows) const;
};

struct OutsideSensor {
  std::string name;
  FrameStream slopes;
  bool is_pyramid = false;
  std::vector<Point> cells;  ///< Each subaperture's column and row; empty if they are not known.
  std::string unit;          ///< Of the slopes; empty if it is not known.
  std::optional<double> window_px;
  std::optional<double> pixel_arcsec;
  Centroider centroider = Centroider::centre_of_gravity;
  SensorOptics optics;  ///< Without the pixel scale.
};

struct OutsideMirror {
  std::string name;
  FrameStream commands;
};

struct OutsideTelemetry {
  std::string name;
  bool is_aot = false;
  std::vector<OutsideSensor> sensors;
  std::vector<OutsideMirror> mirrors;  ///< Those whose commands are there.
  // Each of these may be empty.
  algebra::Dense responses;  ///< Actuators × slopes: the interaction matrix, transposed.
  algebra::Dense matrix;     ///< Actuators × slopes.
  algebra::Dense to_modes;   ///< Modes × slopes.
  algebra::Dense basis;      ///< Modes × actuators.
  std::vector<double> flat;
  InfluenceImages influence;
  bool are_responses_modal = false;  ///< They have only the part of each actuator that the modes span.

  double rate_hz = 0;
  double frame_step = 1;  ///< By how much the frame numbers rise from one row to the next.
  std::optional<double> delay_frames;
  std::optional<bool> is_closed;
  std::optional<double> diameter_m;
  double obstruction = 0;
  std::vector<std::string> remarks;

  [[nodiscard]] std::size_t slope_count() const;
  [[nodiscard]] std::size_t actuator_count() const;
  /// "give OPTION", and for an AOT file the field that would do as well.
  [[nodiscard]] std::string cure(const std::string& option, const std::string& field) const;
};

/// Whether the options name an AOT file or plain arrays, and not a recording or a controller.
bool is_outside(const TelemetryOptions& options);
/// The options go before what a file says.
OutsideTelemetry open_outside_files(const TelemetryOptions& options);

// The parts of that.

/// Its rate is that of the field FRAMERATE, or 0.
OutsideTelemetry read_aot(const TelemetryOptions& options);
/// Reads a matrix that has the slopes on its first axes or on its last, as rows × slopes. If both fit,
/// `has_slopes_first` decides. Of a sequence of matrices with three axes each, it takes the last.
algebra::Dense read_slope_matrix(ArrayFile& file, std::size_t slopes, bool has_slopes_first);

}  // namespace tau0::analysis
