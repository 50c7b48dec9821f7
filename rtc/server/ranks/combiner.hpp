// The root's loop: it sums the ranks' parts of R·s, and runs the CPU engine's control law and every engine's
// CommandPublisher on them. Unlike FrameLoop it never waits, since it shares a thread with the root's own share.
// Real-time, but for the constructor.
#pragma once

#include "kernels/cpu/law.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/loop/frame_loop.hpp"
#include "rtc/realtime/monitoring/tally.hpp"
#include "rtc/realtime/transport/wiring.hpp"
#include "rtc/server/ranks/share.hpp"
#include "rtc/server/ranks/swap_coordinator.hpp"

namespace tau0::cluster {

class Combiner {
 public:
  struct Setup {
    std::uint32_t run;
    std::span<const Share> shares;
    std::span<ResultQueue> queues;
    SwapCoordinator& coordinator;
    const cpu::TableBanks& tables;
    /// For each bank: the version that the ranks' engines have with it.
    const std::array<std::uint64_t, 2>& share_versions;
    std::span<RankTally> tallies;
  };

  Combiner(Wiring& wiring, const LoopSettings& settings, const Setup& setup);

  /// For any thread: all ranks have started, so frames count from now on.
  void open() noexcept { is_open_ = true; }

  /// It polls the sources too. `is_quiet` between frames, when there is time for what can wait.
  void step(std::int64_t now_ns, bool is_quiet) noexcept;
  /// Whether this frame is the next, and other ranks' parts of it are still to come.
  [[nodiscard]] bool awaits(std::uint32_t frame) const noexcept;

 private:
  void adopt_staged_parameters(std::int64_t now_ns) noexcept;
  bool end_next_frames(std::int64_t now_ns) noexcept;
  Verdict verdict_on(const Match& match, const FrameParameters& frame, std::int64_t now_ns) noexcept;
  Verdict control(const Match& match, const FrameParameters& frame) noexcept;
  bool write_slopes(std::int64_t now_ns, bool must_stop) noexcept;
  void gather_slopes() noexcept;
  void finish_frame() noexcept;

  Wiring& wiring_;
  Setup setup_;
  Matcher matcher_;
  cpu::Law law_;
  CommandPublisher<HostMemory> publisher_;
  std::vector<SensorTerm> terms_;  ///< A rank's part is scaled already.
  std::uint64_t frames_left_;
  std::atomic<bool> is_open_{false};
  bool has_ended_ = false;
  std::uint64_t share_version_ = 0;
  std::optional<FrameRecord> pending_;  ///< Its command has left, and its slopes are awaited.
  std::int64_t pending_since_ns_ = 0;
};

}  // namespace tau0::cluster
