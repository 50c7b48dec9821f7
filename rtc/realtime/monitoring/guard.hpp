// Detects lasting DM saturation in a closed loop, and a lasting run of frames that are not sent. Real-time: the loop's
// thread checks after the command has left, and the watchdog acts.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

class Guard {
 public:
  /// The system must outlive this.
  explicit Guard(const System& system) : system_(system), last_command_(system.actuator_count()) {}

  /// Before a set is staged.
  void set_thresholds(std::uint64_t version, const Parameters& parameters) noexcept;

  /// Real-time. The command is empty unless it was sent. Returns how many actuators are saturated: at their limit, or
  /// moving by their full step, as they do when a loop oscillates.
  std::uint32_t observe(const FrameRecord& record, std::span<const float> command) noexcept;
  /// For a command that the supervisor has sent itself.
  void note_peaks(std::span<const float> command) noexcept;

  [[nodiscard]] bool has_tripped() const noexcept { return trip_.load(std::memory_order_acquire) != 0; }
  /// Why the loop must open, if it must. That arms the guard again.
  std::optional<std::string> take_trip();
  /// The largest magnitude in the mirror's last command.
  [[nodiscard]] float peak(std::size_t mirror) const noexcept { return peaks_[mirror].load(); }
  /// Frames that came whole while the engine was parked.
  [[nodiscard]] std::uint64_t parked_frames() const noexcept { return parked_frames_.load(); }

 private:
  /// Atomic, because a record can be observed after later sets were staged.
  struct Thresholds {
    std::array<std::atomic<float>, max_mirrors> limits{};
    std::array<std::atomic<float>, max_mirrors> full_steps{};  ///< The least that one rounds to.
    std::atomic<double> saturated_share{0};
    std::atomic<std::uint32_t> saturated_frames{0};
    std::atomic<std::uint32_t> unsent_frames{0};
  };
  struct Trip {
    std::uint32_t frame = 0;
    std::uint64_t frames = 0;
    std::optional<std::size_t> mirror;  ///< Nothing for frames that were not sent.
    std::uint32_t saturated = 0;
    Outcome outcome{};
  };

  void trip(const Trip& cause) noexcept;

  const System& system_;
  std::array<Thresholds, 8> thresholds_;  ///< By version.
  std::array<std::atomic<float>, max_mirrors> peaks_{};
  std::array<std::uint64_t, max_mirrors> saturated_runs_{};
  std::vector<float> last_command_;
  std::uint64_t unsent_run_ = 0;
  std::atomic<std::uint64_t> parked_frames_{0};
  std::atomic<std::uint32_t> trip_{0};  ///< While it is 1, the cause is the watchdog's.
  Trip cause_;
};

}  // namespace tau0
