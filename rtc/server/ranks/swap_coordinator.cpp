#include "rtc/server/ranks/swap_coordinator.hpp"

#include <algorithm>
#include <bit>

#include "rtc/base/clock.hpp"
#include "rtc/server/ranks/share_loop.hpp"

namespace tau0::cluster {

SwapCoordinator::SwapCoordinator(World& world, const System& system)
    : period_ns_(static_cast<std::int64_t>(ns_per_s / system.rate_hz)),
      interval_ns_(status_interval_ns(system)),
      // Half as much again is still within the parameter server's timeout.
      timeout_ns_(std::chrono::nanoseconds(system.frame_timeout).count() / 2 + 2 * ns_per_s) {
  peers_.reserve(world.size());
  for (unsigned rank = 0; rank < world.size(); ++rank)
    peers_.push_back(Peer{{world, rank, Tag::root_status}, {world, rank, Tag::status}});
}

void SwapCoordinator::begin_run(std::uint32_t run) noexcept {
  root_status_ = {.run = run};
  for (Peer& peer : peers_) peer = {peer.writer, peer.reader};
}

void SwapCoordinator::mark_all_due() noexcept {
  for (Peer& peer : peers_) peer.is_due = true;
}

void SwapCoordinator::receive_statuses(std::int64_t now_ns) noexcept {
  for (Peer& peer : peers_) {
    if (RankStatus status; peer.reader.try_read(status) && status.run == root_status_.run) {
      peer.status = status;
      peer.received_ns = now_ns;
    }
  }
}

void SwapCoordinator::send_statuses(std::int64_t now_ns, bool is_quiet) noexcept {
  for (Peer& peer : peers_) {
    if (!peer.is_due && !(is_quiet && now_ns - peer.sent_ns > interval_ns_)) continue;
    root_status_.time_ns = tau0::now_ns();
    peer.is_due = !peer.writer.try_publish(root_status_);
    peer.sent_ns = now_ns;
  }
}

void SwapCoordinator::note_ended(std::uint32_t frames) noexcept {
  root_status_.ended += frames;
  mark_all_due();
}

// A rank that is out of step has other numbers. Before the first frame has ended, none is in step.
std::uint64_t SwapCoordinator::latest_offer(const Matcher& matcher) const noexcept {
  std::uint64_t latest = no_frame_yet;
  for (unsigned rank = 0; rank < peers_.size(); ++rank) {
    const auto& [frame, version] = peers_[rank].status.offered;
    if (version != root_status_.asked || frame == no_frame_yet || (matcher.frame() && !matcher.is_in_step(rank)))
      continue;
    if (latest == no_frame_yet ||
        frames_between(static_cast<std::uint32_t>(latest), static_cast<std::uint32_t>(frame)) > 0)
      latest = frame;
  }
  return latest;
}

bool SwapCoordinator::is_due(std::uint64_t version, const Matcher& matcher, std::int64_t now_ns) noexcept {
  const auto advance = [&](std::uint64_t& step) {
    step = version;
    mark_all_due();
  };
  if (root_status_.staged != version) {
    swap_begun_ns_ = now_ns;
    advance(root_status_.staged);
  }
  const auto have_all = [&](auto reached) {
    return now_ns - swap_begun_ns_ > timeout_ns_ ||
           std::ranges::all_of(peers_, [&](const Peer& peer) { return reached(peer.status) == version; });
  };
  // Only once all are ready, because a rank that has made its offer begins no frame until the last has.
  if (root_status_.asked != version) {
    if (!have_all([](const RankStatus& status) { return status.ready; })) return false;
    advance(root_status_.asked);
  }
  if (root_status_.agreed.version != version) {
    if (!have_all([](const RankStatus& status) { return status.offered.version; })) return false;
    root_status_.agreed.frame = latest_offer(matcher);
    advance(root_status_.agreed.version);
  }
  const std::uint64_t frame = root_status_.agreed.frame;
  const bool is_reached = frame == no_frame_yet ||
                          (matcher.frame() && frames_between(*matcher.frame(), static_cast<std::uint32_t>(frame)) <= 0);
  if (!is_reached && now_ns - swap_begun_ns_ <= timeout_ns_ + timeout_ns_ / 2) return false;
  root_status_.agreed.frame = no_frame_yet;  // For a rank whose camera does not get that far.
  mark_all_due();
  return true;
}

void SwapCoordinator::note_pace(unsigned rank, const Result& result) noexcept {
  Peer& peer = peers_[rank];
  const Outcome outcome = result.record.verdict.outcome;
  peer.has_skipped = peer.has_skipped || outcome == Outcome::dropped_skipped || outcome == Outcome::dropped_lapped;
  if (!result.is_sent()) return;
  const FrameRecord& record = result.record;
  const FrameRecord before = std::exchange(peer.last_sent, record);
  const std::int64_t frames = std::max(1, frames_between(before.frame, record.frame));
  const std::int64_t period_ns = std::max(period_ns_, (record.last_pixel_ns - before.last_pixel_ns) / frames);
  const bool counts = std::exchange(peer.has_skipped, false) && record.last_pixel_ns > 0;
  std::shift_left(peer.tails.begin(), peer.tails.end(), 1);
  peer.tails.back() =
      counts ? static_cast<double>(result.ready_ns - record.last_pixel_ns) / static_cast<double>(period_ns) : 0;
  double tail = 0;
  for (const Peer& other : peers_) tail = std::max(tail, std::ranges::min(other.tails));
  // Each rank must be free again before the next frame that counts is overtaken.
  const auto periods = static_cast<std::uint64_t>(tail > 1 ? std::min(1.25 * tail + 1, 1024.0) : 1);
  const std::uint64_t mask = std::bit_ceil(periods) - 1;
  if (std::exchange(root_status_.stride_mask, mask) != mask) mark_all_due();
}

}  // namespace tau0::cluster
