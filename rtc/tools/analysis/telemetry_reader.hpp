// Reads a loop's telemetry, from any of its sources, as blocks of consecutive frames with their pseudo
// open-loop slopes. Its memory does not grow with the run.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"

namespace tau0::analysis {

/// Consecutive frames of one parameter set, a row for each. The views last until the next block is asked for.
struct Block {
  static constexpr std::size_t most_frames = 512;

  std::size_t frames = 0;
  std::uint32_t first_frame = 0;
  bool follows = false;  ///< It goes on from the last block without a gap, though perhaps with other parameters.
  std::uint64_t version = 0;
  std::shared_ptr<const Parameters> parameters;  ///< With the loop's mode.
  std::size_t saturated_frames = 0;              ///< In which over 2% of the actuators were at a limit.
  std::span<const float> slopes;
  /// What the sensors would have measured with the mirrors' base and the references of `Loop::parameters`.
  std::span<const float> open_slopes;
  std::span<const float> modal_commands;  ///< A modal loop's coefficients, in the unit of its basis.
};

/// Of the frames read so far.
struct FrameCounts {
  std::uint64_t total = 0;
  std::uint64_t used = 0;  ///< Those in blocks. The next four are among them.
  std::uint64_t closed = 0;
  std::uint64_t saturated = 0;
  std::uint64_t gain_cut =
      0;                      ///< A guard had taken some of the gain away. If it took over half, the frame is not used.
  std::uint64_t bridged = 0;  ///< A gap of one or two frames in a good run is filled with the frame before it.
  std::uint64_t gaps = 0;     ///< That were not bridged.
  std::uint64_t versions = 0;
  std::uint64_t starless = 0;  ///< Not used, because a sensor that is analysed was lost.
};

class TelemetryReader {
 public:
  /// Throws InputError for options or files that do not fit, and Error if the controller cannot be reached.
  explicit TelemetryReader(const TelemetryOptions& options);

  [[nodiscard]] const Loop& loop() const noexcept { return loop_; }
  [[nodiscard]] const FrameCounts& counts() const noexcept { return counts_; }
  /// Null at the end: of the recording, of `frames`, of the controller's run, or on a stop signal. A running controller
  /// is waited for until the block is full, and Error is thrown if its camera stays silent.
  const Block* next();

 private:
  void find_absent_sensors(const TelemetryOptions& options);
  [[nodiscard]] bool lacks_a_star(const SourceEntry& entry) const;
  bool count(const EntryHead& head);
  bool fetch();
  bool take(const SourceEntry& entry);
  void remember(std::span<const float> command);
  void append(const SourceEntry& entry, bool is_bridge);
  void compute_pseudo_open_loop();

  std::unique_ptr<TelemetrySource> source_;
  std::optional<std::uint32_t> first_frame_;
  std::uint64_t most_frames_;
  Loop loop_;
  FrameCounts counts_;
  Block block_;
  std::optional<SourceEntry> waiting_;            ///< An entry that no block has taken yet.
  std::optional<std::uint64_t> version_;          ///< Of the last entry that was sent,
  std::shared_ptr<const Parameters> parameters_;  ///< and its parameters.
  std::optional<std::uint32_t> expected_frame_;
  std::optional<std::uint64_t> expected_serial_;
  std::deque<std::vector<float>> past_commands_;  ///< The newest first, without a gap.
  std::size_t depth_ = 0;                         ///< How many of them the delay needs.
  std::vector<float> last_slopes_, last_applied_;
  std::size_t good_run_ = 0;  ///< Frames since the last gap, bridged or not.
  std::size_t missing_ = 0;   ///< Frames since the last one that was used.
  std::vector<float> slopes_, applied_commands_, open_slopes_, modal_commands_;
};

}  // namespace tau0::analysis
