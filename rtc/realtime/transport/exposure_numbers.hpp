// Gives one exposure one number on cameras that each count their frames alone, as with GigE Vision and ImageStreamIO.
// Only their arrival times show which belong together. Real-time, on the one thread that polls the cameras.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>

#include "rtc/realtime/loop/skew.hpp"

namespace tau0 {

class ExposureNumbers {
 public:
  explicit ExposureNumbers(SkewLimit limit = {}) : limit_(limit) {}

  /// Not real-time, and before any packet. Returns the camera's index.
  std::size_t add_camera(std::uint32_t frame_offset);

  /// Without a limit, or with a lone camera, the counts are left as they are.
  [[nodiscard]] bool is_on() const noexcept { return limit_.max_skew_ns > 0 && cameras_.size() > 1; }
  /// If it `is_on`: notes a packet of the frame that has this count on its camera. To do so twice changes nothing.
  void arrive(std::size_t index, std::uint32_t count, bool is_leader, std::int64_t time_ns) noexcept;
  /// What to add to the camera's count. The sum, less the sensor's `frame_offset`, is the exposure's number.
  [[nodiscard]] std::uint32_t shift(std::size_t index) const noexcept { return cameras_[index].shift; }
  /// For any thread: how often the camera has fallen behind the others, and was moved up.
  [[nodiscard]] std::uint32_t corrections(std::size_t index) const noexcept { return cameras_[index].corrections; }

 private:
  struct Start {
    std::uint32_t exposure = 0;
    std::int64_t time_ns = 0;
  };

  /// Where a camera was at some time.
  struct Phase {
    std::uint32_t exposure = 0;  ///< The last that it had begun.
    double periods = 0;          ///< Since then.
  };

  struct Camera {
    static constexpr std::size_t kept = 32;  // One socket is emptied before the next, so the others' past is needed.

    std::uint32_t frame_offset = 0;
    std::uint32_t shift = 0;
    std::uint32_t count = 0;  ///< Of its newest frame,
    std::int64_t end_ns = 0;  ///< and when the latest packet of that came.
    std::array<Start, kept> starts{};
    std::size_t started = 0;
    std::int64_t lag = 0;  ///< In frames, as seen in each of the last `lagging_frames`.
    unsigned lagging_frames = 0;
    std::atomic<std::uint32_t> corrections{0};

    [[nodiscard]] std::uint32_t exposure() const noexcept { return count + shift - frame_offset; }
    [[nodiscard]] const Start& start(std::size_t age) const noexcept { return starts[(started - 1 - age) % kept]; }
  };

  [[nodiscard]] std::optional<Phase> phase_of(const Camera& camera, std::int64_t time_ns) const noexcept;
  [[nodiscard]] std::optional<Phase> phase_of_others(const Camera& camera, std::int64_t time_ns) const noexcept;
  [[nodiscard]] std::int64_t lag_of_last_frame(const Camera& camera, std::int64_t next_start_ns) const noexcept;
  void join(Camera& camera, std::int64_t time_ns) const noexcept;
  void correct_lag(Camera& camera, std::int64_t time_ns) const noexcept;

  SkewLimit limit_;
  std::deque<Camera> cameras_;
};

}  // namespace tau0
