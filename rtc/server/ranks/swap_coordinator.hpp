// What the root and the other ranks agree on: at which frame they all adopt a new set, and which frames
// they all skip on a machine that is too slow. Real-time, but for the constructor.
#pragma once

#include "rtc/model/system.hpp"
#include "rtc/server/ranks/matcher.hpp"
#include "rtc/server/ranks/shared_status.hpp"

namespace tau0::cluster {

class SwapCoordinator {
 public:
  SwapCoordinator(World& world, const System& system);

  void begin_run(std::uint32_t run) noexcept;
  void receive_statuses(std::int64_t now_ns) noexcept;
  void send_statuses(std::int64_t now_ns, bool is_quiet) noexcept;

  /// Between frames, until it is true: whether the next frame is the first of this version on every rank. A rank that
  /// does not answer in time is passed over, and its frames are held until it has caught up.
  bool is_due(std::uint64_t version, const Matcher& matcher, std::int64_t now_ns) noexcept;

  void note_ended(std::uint32_t frames) noexcept;
  /// Ranks that fall behind would each skip to frames of their own, and none would ever be whole.
  void note_pace(unsigned rank, const Result& result) noexcept;

  [[nodiscard]] std::int64_t received_ns(unsigned rank) const noexcept { return peers_[rank].received_ns; }
  /// Of a sensor within a rank's share.
  [[nodiscard]] std::uint64_t activity(unsigned rank, std::size_t sensor) const noexcept {
    return peers_[rank].status.activities[sensor];
  }

 private:
  struct Peer {
    SharedStatus<RootStatus> writer;
    SharedStatusReader<RankStatus> reader;
    RankStatus status;
    std::int64_t received_ns = 0;
    std::int64_t sent_ns = 0;
    bool is_due = false;  ///< It has not had the newest status.
    bool has_skipped = false;
    FrameRecord last_sent;
    /// Of its last results: how many of the camera's periods each took after its last pixel, if it followed a skip.
    std::array<double, 4> tails{};
  };

  void mark_all_due() noexcept;
  [[nodiscard]] std::uint64_t latest_offer(const Matcher& matcher) const noexcept;

  std::vector<Peer> peers_;
  std::int64_t period_ns_;
  std::int64_t interval_ns_;
  std::int64_t timeout_ns_;
  RootStatus root_status_;
  std::int64_t swap_begun_ns_ = 0;
};

}  // namespace tau0::cluster
