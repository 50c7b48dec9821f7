// Plays shapes on the mirrors through the controller's disturbance, and tells which frames saw them. That goes by frame
// numbers and by the commands that the telemetry shows, never by time. Each sequence is short and plays once, so the
// mirrors come to rest even if this process is killed.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/calibration/sums.hpp"

namespace tau0::calibration {

/// Counted from the frame whose command makes a step.
struct Timing {
  std::size_t first_seen = 1;
  std::size_t settled = 1;
};

/// What came of a sequence, with an entry for each frame from its first row on.
struct Take {
  std::vector<std::vector<float>> slopes;  ///< Empty for a frame that was lost.
  std::vector<bool> is_commanded;          ///< The last command that had left after this frame was its row.
};

class Player {
 public:
  /// It fills a shape, which has a zero for each actuator.
  using ShapeSource = std::function<void(std::size_t index, std::span<float> shape)>;
  /// It gets half the difference of the slopes between a shape and its negative.
  using ResponseSink = std::function<void(std::size_t index, std::span<const float> response)>;

  struct Job {
    std::string task;  ///< For the listener; empty if the caller tells of the progress.
    std::size_t shapes = 0;
    ShapeSource source;
    Timing timing;
    std::size_t frames = 1;  ///< That are averaged for each sign.
  };

  explicit Player(RemoteLoop& loop) : loop_(loop) {}
  [[nodiscard]] RemoteLoop& loop() const noexcept { return loop_; }

  /// `rows` has a value for each actuator in each row. The take goes on for `tail` frames after them.
  Take play(std::span<const float> rows, std::size_t tail);
  /// Pushes and pulls each shape. What was lost, or does not look like the rest, is played again, so the responses
  /// come in any order; but each comes once.
  void push_and_pull(const Job& job, const ResponseSink& sink);
  /// Likewise, twice over, with the responses one behind the other.
  [[nodiscard]] Twins measure_twice(Job job);

  /// For a step that cannot get the frames that it needs.
  [[noreturn]] void give_up() const;

 private:
  std::uint32_t start(std::span<const float> rows);
  void follow(std::span<const float> rows, std::uint32_t first, Take& take, const std::function<void(double)>& report);
  Take play(std::span<const float> rows, std::size_t tail, const std::function<void(double)>& report);
  [[nodiscard]] std::size_t most_rows() const;

  RemoteLoop& loop_;
  Losses losses_;
  std::uint32_t lead_frames_ = 16;
};

/// +1 or −1, always the same for the same numbers, and without a pattern.
float scattered_sign(std::uint64_t stream, std::uint64_t index) noexcept;

}  // namespace tau0::calibration
