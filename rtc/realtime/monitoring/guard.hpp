// The guards of a running loop. Real-time: the loop's thread checks each frame after its command has left. What cannot
// wait, it does itself, through the engine's GuardWord; the watchdog does the rest. docs/safety.md has the rules.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "rtc/realtime/monitoring/brightness_watch.hpp"
#include "rtc/realtime/monitoring/freeze_detector.hpp"
#include "rtc/realtime/monitoring/loss_monitor.hpp"
#include "rtc/realtime/monitoring/predictor_monitor.hpp"
#include "rtc/realtime/monitoring/runaway_detector.hpp"
#include "rtc/realtime/rings/latest_value.hpp"
#include "rtc/realtime/rings/vector_history.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

/// Something that keeps the loop from correcting as it should, and has for some frames.
enum class Fault : std::uint8_t { held, frozen, refused, mostly_dark };
constexpr std::size_t fault_kinds = 4;

struct alignas(8) StandingFault {
  std::uint32_t first_frame = 0;
  bool stands = false;
  Outcome outcome{};
  std::uint16_t culprit = no_sensor;  ///< A sensor; for `refused`, a mirror.
};

/// Until the watchdog has dealt with it, the guard keeps the predictor from its outputs.
struct alignas(8) PredictorFailure {
  std::uint32_t version = 0;  ///< Its low bits.
  PredictorMonitor::Finding finding{};
};

class Guard {
 public:
  /// The light is measured over so many frames.
  static constexpr std::uint32_t light_frames = 8;

  /// The system and the words must outlive this. A controller that stands still for `stall_ns` opens the loop.
  Guard(const System& system, CommandRingHeader& words, std::int64_t stall_ns);

  // For one thread at a time.
  void adopt(const Parameters& parameters);
  /// Before the set of this version is staged: the mirrors go to whatever it asks for by a walk.
  void begin_walk(std::uint64_t version) noexcept { HostMemory::store_release(words_.walk_version, version); }
  /// For a shape that the mirrors have without the engine, while it sends nothing.
  void note_shape(std::span<const float> shape);

  // Real-time.
  struct Finding {
    std::uint32_t saturated = 0;
    bool needs_watchdog = false;
  };
  /// The spans are empty unless the frame was sent.
  Finding observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                  std::span<const float> command, float residual) noexcept;
  /// The loop's thread was away for so long.
  void observe_gap(std::int64_t gap_ns) noexcept;

  // For any thread.
  /// Why the loop must open, if it must. That arms the guard again.
  std::optional<std::string> take_trip();
  [[nodiscard]] PredictorFailure predictor_failure() const noexcept { return predictor_failure_; }
  void clear_predictor_failure() noexcept { predictor_failure_ = PredictorFailure{}; }
  /// Whether the frame numbers have started anew since this was last asked.
  bool take_renumbering() noexcept { return is_renumbered_.exchange(false); }
  /// Whether the first frames of a closed loop have come since this was last asked.
  bool take_closing_light() noexcept { return has_closing_light_.exchange(false); }
  /// Likewise, whether it has measured the light again, for an optional star that has become much brighter.
  bool take_brighter_light() noexcept { return has_brighter_light_.exchange(false); }
  /// The fluxes of the last frames of an open loop, or of those in which a closed loop's light was measured, as the
  /// command ring has them.
  [[nodiscard]] std::vector<std::vector<float>> fluxes() const { return fluxes_.newest(); }
  /// Whether those are all of this version.
  [[nodiscard]] bool has_fluxes_of(std::uint64_t version) const noexcept { return fluxes_version_ == version; }
  [[nodiscard]] StandingFault fault(Fault kind) const noexcept { return faults_[static_cast<std::size_t>(kind)].state; }
  /// One that is not optional is always `used`.
  [[nodiscard]] SensorState sensor_state(std::size_t sensor) const noexcept { return losses_.state(sensor); }
  [[nodiscard]] bool is_walking() const noexcept;
  [[nodiscard]] std::uint64_t commands() const noexcept { return commands_; }
  /// The last command, or that shape. Empty if there has been neither.
  [[nodiscard]] std::vector<float> shape() const;
  /// Frames that came whole while the engine was parked.
  [[nodiscard]] std::uint64_t parked_frames() const noexcept { return parked_frames_.load(); }
  [[nodiscard]] const SaturationMonitor& saturation() const noexcept { return saturation_; }
  /// Of the window whose x slope has this index.
  [[nodiscard]] std::uint64_t dark_frames(std::size_t slope) const noexcept { return dark_counts_[slope]; }

 private:
  struct Settings {
    Safety safety;
    std::uint32_t recovery_frames = 1;
    std::uint64_t longest_walk = 0;
    SaturationLevels levels;
    std::vector<float> visible_steps;
    std::vector<float> swing_steps;
    PredictorMonitor::Integrator integrator;
    std::optional<std::size_t> lost_sensor;
  };
  struct Trip {
    enum class Kind : std::uint8_t { unsent, saturated, runaway, stall } kind{};
    std::uint32_t frame = 0;
    std::uint64_t frames = 0;
    Fault fault{};
    Outcome outcome{};
    std::size_t culprit = 0;
    std::uint32_t saturated = 0;
    double measure = 0;  ///< The residual's growth, or the stall's seconds.
  };
  struct FaultTrack {
    std::atomic<StandingFault> state;
    std::uint64_t run = 0;
    std::uint32_t first_frame = 0;
    std::uint32_t good_frames = 0;
  };

  void follow_numbers(const FrameRecord& record) noexcept;
  void count_dark_windows(const FrameRecord& record, std::span<const float> slopes) noexcept;
  void measure_light(const FrameRecord& record, std::span<const float> fluxes) noexcept;
  std::uint32_t check_command(const FrameRecord& record, std::span<const float> command, float residual) noexcept;
  SensorState look_at_sensor(std::size_t s, const SensorInputs& inputs, std::span<const float> slopes,
                             std::span<const float> command) noexcept;
  /// Returns one that is frozen, and that the loop cannot do without.
  std::optional<std::size_t> check_sensors(const SensorInputs& inputs, std::span<const float> slopes,
                                           std::span<const float> command) noexcept;
  /// Whether the coming frame is to be the integrator's.
  bool check_predictor(const FrameRecord& record, const Delivery& delivery, std::span<const float> command,
                       float residual) noexcept;
  void follow_walk(const FrameRecord& record, std::span<const float> command) noexcept;
  void check_faults(const FrameRecord& record, const Delivery& delivery, std::optional<std::size_t> frozen) noexcept;
  /// It stands once it has been found `frames` times in a row.
  void track(Fault kind, bool is_found, const FrameRecord& record, std::size_t culprit, std::uint32_t frames) noexcept;
  void trip(const Trip& cause) noexcept;
  [[nodiscard]] std::string describe(const Trip& cause) const;

  const System& system_;
  CommandRingHeader& words_;
  std::int64_t stall_ns_;
  LatestValue<Settings> latest_settings_;
  const Settings* settings_ = nullptr;
  SaturationMonitor saturation_;
  RunawayDetector runaway_;
  PredictorMonitor predictor_;
  PredictorMonitor::Integrator last_integrator_;  ///< For `adopt` alone.
  std::atomic<PredictorFailure> predictor_failure_;
  std::vector<FreezeDetector> freezes_;
  std::array<bool, max_sensors> are_frozen_{};
  LossMonitor losses_;
  BrightnessWatch brightness_{system_};
  std::array<FaultTrack, fault_kinds> faults_{};
  std::array<std::uint64_t, max_mirrors> saturated_runs_{};
  std::vector<std::atomic<std::uint64_t>> dark_counts_;
  VectorHistory fluxes_;
  VectorHistory last_commands_;
  std::vector<float> last_command_;
  std::optional<std::uint32_t> next_frame_;
  GuardWord word_;
  double gain_cut_ = 0;
  std::uint64_t unsent_run_ = 0;
  std::uint64_t walk_version_ = 0;
  std::uint64_t walked_frames_ = 0;
  std::uint64_t measured_version_ = 0;
  std::uint32_t measured_frames_ = 0;
  std::uint32_t frames_to_measure_ = 0;  ///< Of a brighter light.
  bool is_closed_ = false;
  bool needs_watchdog_ = false;
  std::atomic<bool> has_no_last_{true};
  std::atomic<std::uint64_t> fluxes_version_{0};
  std::atomic<std::uint64_t> commands_{0};
  std::atomic<std::uint64_t> parked_frames_{0};
  std::atomic<bool> is_renumbered_{false};
  std::atomic<bool> has_closing_light_{false};
  std::atomic<bool> has_brighter_light_{false};
  std::atomic<bool> has_tripped_{false};  ///< While it is set, the cause is the watchdog's.
  Trip cause_;
  mutable std::mutex shape_mutex_;
  std::vector<float> noted_shape_;
  std::uint64_t noted_after_ = 0;  ///< So many commands.
};

}  // namespace tau0
