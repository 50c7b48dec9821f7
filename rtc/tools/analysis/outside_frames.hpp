// Reads another controller's streams side by side, a frame at a time, and a sample of them from which the loop is
// identified.
#pragma once

#include "rtc/tools/analysis/outside_telemetry.hpp"

namespace tau0::analysis {

/// Walks through one stream, with a fixed amount of it in memory.
class StreamCursor {
 public:
  /// `first_serial` is that of the first row.
  StreamCursor(FrameStream stream, const OutsideTelemetry& telemetry, std::int64_t first_serial);

  /// False at the end.
  bool advance();
  /// It rises by 1 from frame to frame, and by more across a gap or a restart of the frame numbers.
  [[nodiscard]] std::int64_t serial() const noexcept { return serial_; }
  /// The file's own, or else the serial.
  [[nodiscard]] std::uint32_t number() const noexcept;
  /// Goes on to that frame, and appends its values; or NaN, if the stream lacks it. A column that is NaN throughout the
  /// first rows, as an unused subaperture's may be, gives 0.
  void append(std::int64_t serial, std::vector<float>& values);

 private:
  void load();

  FrameStream stream_;
  double per_frame_;  ///< The usual step of the frame numbers, or else of the times.
  std::size_t next_row_ = 0;
  std::size_t first_loaded_ = 0;
  std::vector<float> values_;
  std::vector<double> stamps_;  ///< The loaded rows' numbers, or else their times.
  std::optional<std::vector<std::size_t>> unused_;
  double stamp_ = 0;
  std::int64_t serial_;
};

/// Each frame of the first sensor, with what the other streams have for it.
class OutsideFrames {
 public:
  /// A frame gets the commands of `shift` frames later.
  OutsideFrames(const OutsideTelemetry& telemetry, int shift);

  bool advance();
  [[nodiscard]] std::int64_t serial() const noexcept { return sensors_[0].serial(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return sensors_[0].number(); }
  [[nodiscard]] std::span<const float> slopes() const noexcept { return slopes_; }
  [[nodiscard]] std::span<const float> command() const noexcept { return command_; }

 private:
  std::vector<StreamCursor> sensors_, mirrors_;
  int shift_;
  std::vector<float> slopes_, command_;
};

/// A few thousand consecutive frames: from where the commands first move, or else the first.
struct Sample {
  algebra::Dense slopes, commands;  ///< A row for each frame; zeros for one that is missing.
  std::vector<bool> is_whole;
  bool has_motion = false;

  /// Those rows of a range that have so many whole rows before and after them.
  [[nodiscard]] std::vector<std::size_t> rows_within(std::size_t first, std::size_t end, std::size_t before,
                                                     std::size_t after) const;
};

/// Throws InputError if there are too few whole frames.
Sample take_sample(const OutsideTelemetry& telemetry, const TelemetryOptions& options);

/// Those rows, less their mean, which goes to `means` if that is given.
algebra::Dense centred_rows(const algebra::Dense& all, std::span<const std::size_t> rows,
                            std::vector<double>* means = nullptr);

}  // namespace tau0::analysis
