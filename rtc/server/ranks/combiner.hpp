// The root's frame loop: it sums the ranks' parts, applies the control law, and writes the command ring as an engine
// would. It never waits, since it shares a thread with the root's own share. Real-time, but for the constructor.
#pragma once

#include "kernels/cpu/law.hpp"
#include "rtc/realtime/monitoring/rank_tally.hpp"
#include "rtc/server/ranks/matcher.hpp"
#include "rtc/server/ranks/share.hpp"
#include "rtc/server/ranks/share_loop.hpp"
#include "rtc/server/ranks/swap_coordinator.hpp"

namespace tau0::cluster {

class Combiner final : public Rider {
 public:
  struct Setup {
    std::uint32_t run;
    std::span<const Share> shares;
    std::span<Lane> lanes;
    SwapCoordinator& coordinator;
    cpu::Law& law;
    /// For each bank: the version that the ranks' engines have with it.
    const std::array<std::uint64_t, 2>& share_versions;
    std::span<RankTally> tallies;
  };

  Combiner(Wiring& wiring, const LoopSettings& settings, const Setup& setup);

  /// For any thread: all ranks have started, so frames count from now on.
  void open() noexcept { is_open_ = true; }

  void step(std::int64_t now_ns, bool is_quiet) noexcept override;
  [[nodiscard]] bool awaits(std::uint32_t frame) const noexcept override;

 private:
  [[nodiscard]] CommandRingHeader& words() const noexcept { return wiring_.commands().header(); }
  void heed_staged_parameters(std::int64_t now_ns) noexcept;
  bool end_next_frames(std::int64_t now_ns) noexcept;
  Verdict verdict_on(const Match& match, std::int64_t now_ns) noexcept;
  Verdict control(const Match& match) noexcept;
  bool describe(std::int64_t now_ns, bool must_stop) noexcept;
  void conclude() noexcept;

  Wiring& wiring_;
  Setup setup_;
  Matcher matcher_;
  std::vector<const float*> parts_;
  std::uint64_t frames_left_;
  std::atomic<bool> is_open_{false};
  bool has_ended_ = false;
  LoopParameters loop_parameters_;
  std::uint64_t version_ = 0;
  std::uint64_t share_version_ = 0;
  std::uint64_t entry_ = 0;
  std::optional<FrameRecord> in_hand_;  ///< Its command has left, and its slopes are awaited.
  std::int64_t in_hand_ns_ = 0;
};

}  // namespace tau0::cluster
