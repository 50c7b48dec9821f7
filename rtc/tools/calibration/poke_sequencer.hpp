// Pokes the deformable mirrors (DMs) through the controller's disturbance input, and finds the frames that saw each
// shape. It goes by frame numbers and by the commands in the telemetry, never by time. Each sequence is short and plays
// once, so the mirrors come to rest even if this process is killed.
#pragma once

#include <functional>

#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {

/// A mirror's response to a step, in frames from the one whose command makes it.
struct StepTiming {
  std::size_t first_seen = 1;
  std::size_t settled = 1;
};

/// The telemetry of a sequence, with an entry for each frame from its first row on.
struct SequenceRecord {
  std::vector<std::vector<float>> slopes;  ///< Empty for a frame that was lost.
  std::vector<bool> is_commanded;          ///< The last command that had left after this frame was its row.
  std::vector<bool> has_arrived;           ///< Likewise, and slaved actuators had followed it.
};

class PokeSequencer {
 public:
  /// Fills a shape, which arrives with a zero for each actuator.
  using ShapeSource = std::function<void(std::size_t index, std::span<float> shape)>;
  /// Receives half the difference of the slopes between a shape and its negative.
  using ResponseSink = std::function<void(std::size_t index, std::span<const float> response)>;

  struct Job {
    std::string task;  ///< For the listener; empty if the caller reports the progress.
    std::size_t shapes = 0;
    ShapeSource source;
    StepTiming timing;
    std::size_t frames = 1;  ///< That are averaged for each sign.
  };

  explicit PokeSequencer(RemoteLoop& loop) : loop_(loop) {}
  [[nodiscard]] RemoteLoop& loop() const noexcept { return loop_; }

  /// `rows` has a value for each actuator in each row. The record goes on for `tail` frames after them.
  /// `report` receives the share that has been played.
  SequenceRecord play(std::span<const float> rows, std::size_t tail, const std::function<void(double)>& report = {});
  /// Pushes and pulls each shape. What was lost, or does not look like the rest, is played again, so the responses
  /// come in any order; but each comes once.
  void push_and_pull(const Job& job, const ResponseSink& sink);
  /// Likewise, twice over, with the responses one behind the other.
  [[nodiscard]] MeasurementPair measure_twice(Job job);

  /// For a step that cannot get the frames that it needs.
  [[noreturn]] void give_up() const;

 private:
  std::uint32_t start(std::span<const float> rows);
  /// With zeros for the truth sensors. Empty if another sensor is lost.
  std::vector<float> poked_slopes(const LoopFrame& frame);
  void follow(std::span<const float> rows, std::uint32_t first, SequenceRecord& record,
              const std::function<void(double)>& report);
  [[nodiscard]] std::size_t most_rows() const;

  RemoteLoop& loop_;
  FrameLosses losses_;
  std::uint32_t lead_frames_ = 16;
};

/// A pseudo-random +1 or −1, always the same for the same arguments.
float random_sign(std::uint64_t stream, std::uint64_t index) noexcept;

}  // namespace tau0::calibration
