// What every frame processor on the CPU has in common: the loop's own thread polls the sources and feeds the sinks, so
// no hand-off lies between a pixel and its command. Real-time.
#pragma once

#include <cstdint>
#include <vector>

#include "rtc/base/clock.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/loop/frame_loop.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

class HostProcessor {
 public:
  using Memory = HostMemory;
  static constexpr std::uint32_t polls_per_check = 1;
  static constexpr bool may_pick_inputs = true;

  explicit HostProcessor(Wiring& wiring) : wiring_(wiring) {
    for (const SensorPort& port : wiring.ports()) tracks_.push_back({port});
  }

  static std::int64_t now_ns() noexcept { return tau0::now_ns(); }
  [[nodiscard]] bool must_stop() const noexcept { return Memory::load_acquire(commands().header().stop) != 0; }
  [[nodiscard]] std::uint64_t staged_version() const noexcept {
    return Memory::load_acquire(commands().header().staged_version);
  }
  void poll() noexcept { wiring_.poll(); }
  void deliver() noexcept { wiring_.deliver(); }
  static void ring_doorbells() noexcept {}

  [[nodiscard]] std::span<SensorTrack<Memory>> tracks() noexcept { return tracks_; }
  [[nodiscard]] SensorInputs& inputs() noexcept { return inputs_; }
  [[nodiscard]] const SensorInputs& inputs() const noexcept { return inputs_; }

 protected:
  [[nodiscard]] const CommandRing& commands() const noexcept { return wiring_.commands(); }
  void prefetch_sinks() noexcept { wiring_.prefetch_sinks(); }
  /// Where the frame in hand will put its command.
  [[nodiscard]] std::span<float> next_command() const noexcept {
    return commands().command(Memory::load_acquire(commands().header().doorbell));
  }
  [[nodiscard]] const std::byte* pixels(std::uint32_t sensor, std::uint32_t frame) const noexcept {
    const SensorPort& port = wiring_.ports()[sensor];
    return port.ring.pixels(port.number_for(frame, inputs_, sensor));
  }

 private:
  Wiring& wiring_;
  std::vector<SensorTrack<Memory>> tracks_;
  SensorInputs inputs_;
};

/// Starts the first thread of an engine, which runs the frame loop. The processor and the bands must outlive it.
template <class FrameProcessor>
RealTimeThread start_frame_loop(FrameProcessor& processor, const ThreadPlan& threads, LoopSettings settings,
                                std::span<const Band> bands) {
  settings.bands = bands;
  return {threads, 0, [&processor, settings] { FrameLoop(processor, processor.tracks(), settings).run(); }};
}

}  // namespace tau0
