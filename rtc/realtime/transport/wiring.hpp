// Connects an engine to its transports: it polls the sources, and drains the command ring into the sinks and an
// observer. Real-time, but for the methods that serve the supervisor.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rtc/base/pages.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/rings/command_ring.hpp"
#include "rtc/realtime/rings/latest_value.hpp"
#include "rtc/realtime/rings/sensor_track.hpp"
#include "rtc/realtime/transport/borrowed_handle.hpp"
#include "rtc/realtime/transport/silence_watch.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0 {

struct Delivery {
  std::int64_t handed_over_ns = 0;  ///< When the last sink had the command.
  bool failed = false;              ///< Some sink did not take it.
  std::int64_t begun_ns = 0;        ///< When the engine had ended the frame, with a command or without.
  std::int64_t longest_gap_ns = 0;  ///< Between two polls of the sources, since the observer last heard of one.
  std::int64_t idle_until_ns = 0;   ///< The last poll that found nothing new since the record before.
  std::optional<std::uint8_t> refusing_mirror;
  bool is_catching_up = false;          ///< After a refusal, some mirror got only a step toward the command.
  std::span<const float> fluxes;        ///< Of a frame that was sent, as the command ring has them.
  std::span<const float> coefficients;  ///< Likewise.
  std::span<const float> residuals;     ///< Likewise.
  SensorInputs inputs;
};

class FrameObserver {
 public:
  virtual ~FrameObserver() = default;
  /// Real-time: called for every record, after its command has left. The spans are empty unless it was sent.
  virtual void observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                       std::span<const float> command) noexcept = 0;
  /// Real-time: called for every record as soon as it is known, before its slopes are. Only by a wiring without sinks.
  virtual void preview(const FrameRecord& /*record*/, std::span<const float> /*command*/) noexcept {}
  /// Real-time: the thread was away for so long, but nothing had come meanwhile, so no frame has waited for it.
  virtual void observe_idle_gap(std::int64_t /*gap_ns*/) noexcept {}
};

class Wiring {
 public:
  /// One source for each sensor; one sink for each mirror, or none at all. They must outlive the wiring.
  Wiring(const System& system, std::vector<Source*> sources, const std::vector<Sink*>& sinks, FrameObserver& observer,
         Clock& clock = Clock::system());

  [[nodiscard]] std::span<const SensorPort> ports() const noexcept { return ports_; }
  [[nodiscard]] std::span<Source* const> sources() const noexcept { return sources_; }
  [[nodiscard]] const CommandRing& commands() const noexcept { return commands_; }
  /// Of the sinks that the GPU kernel serves itself.
  [[nodiscard]] const std::vector<Bell>& kernel_bells() const noexcept { return kernel_bells_; }
  /// For every timeout of this loop.
  [[nodiscard]] Clock& clock() const noexcept { return clock_; }
  [[nodiscard]] SilenceWatch& silences() noexcept { return silences_; }
  [[nodiscard]] const SilenceWatch& silences() const noexcept { return silences_; }

  /// Before the start: the observer goes on reading entries, and frees them itself, through `consumed`.
  void leave_entries_to_observer() noexcept { frees_entries_ = false; }

  /// Before the start: what the mirrors have, or are only taken to have.
  void assume(std::vector<float> shape, bool is_known) { last_command_ = {std::move(shape), is_known}; }
  /// Before the start: this sink gets what all mirrors have, each time that they were sent a command.
  void keep_copy_in(Sink& sink) noexcept { copy_ = &sink; }
  /// For one thread at a time: the range and the walk's steps, for a mirror that catches up with refused commands.
  void set_catch_up_limits(ActuatorLimits limits) { catch_up_limits_.publish(std::move(limits)); }

  // Real-time, and all from the same thread.
  void poll() noexcept;
  void prefetch_sinks() noexcept;
  void deliver() noexcept;

  /// For any thread: the last frame number that has ended.
  [[nodiscard]] std::optional<std::uint32_t> newest_frame() const noexcept;
  /// For any thread: a sensor that has not begun this frame when the sources have next been polled never will.
  void note_all_sent(std::uint32_t frame) noexcept { all_sent_ = frame + std::uint64_t{1}; }
  /// For any thread: whether some source has just refused this frame's number, so that the engine will not see it.
  [[nodiscard]] bool has_ignored(std::uint32_t frame) const noexcept;

  // For the supervisor, once the engine is parked, stopped or given up for dead.
  /// Waits until what the engine has finished has been sent and observed; or two seconds, in case it never is.
  void wait_for_delivery() const noexcept;
  /// Takes the sinks from the real-time thread, and returns what the mirrors have: nothing before the first command,
  /// or if that thread hangs in a sink.
  std::vector<float> take_over();
  /// Returns what the mirrors have now: a sink that refuses its part keeps the one before.
  std::vector<float> send_for_supervisor(std::span<const float> command);
  /// Of that command. They follow the engine's last.
  [[nodiscard]] std::uint32_t supervisor_frame() const noexcept { return supervisor_frame_; }
  void hand_back() noexcept { sink_access_.lend(last_command_); }

 private:
  struct MirrorOutput {
    Sink* sink;
    std::size_t first_actuator;
    std::size_t actuators;
    bool is_rung_by_kernel;
    bool shares_queue;       ///< With the kernel, which posts those commands that it is permitted to.
    bool is_behind = false;  ///< It has refused a command, and not caught up yet.

    [[nodiscard]] bool send(std::uint32_t frame, std::span<const float> command) const noexcept {
      return sink->send(frame, command.subspan(first_actuator, actuators));
    }
    [[nodiscard]] std::span<float> part_of(std::vector<float>& command) const noexcept {
      return std::span(command).subspan(first_actuator, actuators);
    }
    void copy(std::span<const float> command, std::vector<float>& to) const noexcept {
      std::copy_n(&command[first_actuator], actuators, &to[first_actuator]);
    }
  };
  struct LastCommand {
    std::vector<float> values;
    bool is_known = false;
  };

  void note_poll(std::int64_t time_ns) noexcept;
  /// False if the mirror has refused.
  bool send_to(MirrorOutput& output, std::uint32_t frame, std::span<const float> command,
               const LastCommand& last) noexcept;
  bool roll_back(const MirrorOutput& output, LastCommand& last) noexcept;
  void send_to_all(std::uint32_t frame, std::span<const float> command, LastCommand& last, Delivery& delivery) noexcept;
  Delivery send(std::uint64_t entry) noexcept;
  FrameRecord with_all_arrivals(FrameRecord record, const SensorInputs& inputs) noexcept;

  Clock& clock_;
  std::vector<Source*> sources_;
  std::vector<SensorPort> ports_;
  std::vector<MirrorOutput> outputs_;
  std::vector<Bell> kernel_bells_;
  SilenceWatch silences_;
  FrameObserver& observer_;
  CommandRing commands_;
  Pages memory_;
  std::array<Delivery, command_slots> deliveries_{};
  LastCommand last_command_;
  LatestValue<ActuatorLimits> catch_up_limits_;
  std::vector<float> catch_up_command_;
  Sink* copy_ = nullptr;
  BorrowedHandle<LastCommand> sink_access_;  ///< Whoever has it may use the sinks.
  std::atomic<std::uint64_t> newest_frame_{no_frame_yet};
  std::atomic<std::uint64_t> all_sent_{0};
  std::uint32_t supervisor_frame_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t observed_ = 0;
  std::uint64_t engine_commands_ = 0;  ///< Those of the `sent_` entries that had a command.
  std::int64_t polled_ns_ = INT64_MAX;
  std::int64_t longest_gap_ns_ = 0;
  std::int64_t idle_until_ns_ = 0;
  std::uint64_t activities_ = 0;
  bool is_idle_ = true;
  bool frees_entries_ = true;
};

}  // namespace tau0
