#include "rtc/server/ranks/swap_coordinator.hpp"

#include <algorithm>
#include <bit>

#include "rtc/base/clock.hpp"
#include "rtc/server/ranks/share_loop.hpp"

namespace tau0::cluster {

SwapCoordinator::SwapCoordinator(World& world, const System& system)
    : period_ns_(static_cast<std::int64_t>(ns_per_s / system.rate_hz)),
      interval_ns_(beacon_interval_ns(system)),
      // Half as much again is still within the parameter server's patience.
      patience_ns_(std::chrono::nanoseconds(system.frame_timeout).count() / 2 + 2 * ns_per_s) {
  contacts_.reserve(world.size());
  for (unsigned rank = 0; rank < world.size(); ++rank)
    contacts_.push_back(Contact{{world, rank, Tag::orders}, {world, rank, Tag::status}});
}

void SwapCoordinator::begin_run(std::uint32_t run) noexcept {
  orders_ = {.run = run};
  for (Contact& contact : contacts_) contact = {contact.beacon, contact.lookout};
}

void SwapCoordinator::announce() noexcept {
  for (Contact& contact : contacts_) contact.is_due = true;
}

void SwapCoordinator::listen(std::int64_t now_ns) noexcept {
  for (Contact& contact : contacts_) {
    if (Status status; contact.lookout.see(status) && status.run == orders_.run) {
      contact.status = status;
      contact.heard_ns = now_ns;
    }
  }
}

void SwapCoordinator::speak(std::int64_t now_ns, bool is_quiet) noexcept {
  for (Contact& contact : contacts_) {
    if (!contact.is_due && !(is_quiet && now_ns - contact.told_ns > interval_ns_)) continue;
    orders_.time_ns = tau0::now_ns();
    contact.is_due = !contact.beacon.show(orders_);
    contact.told_ns = now_ns;
  }
}

void SwapCoordinator::note_ended(std::uint32_t frames) noexcept {
  orders_.ended += frames;
  announce();
}

// A rank that is out of step has other numbers. Before the first frame has ended, none is in step.
std::uint64_t SwapCoordinator::latest_offer(const Matcher& matcher) const noexcept {
  std::uint64_t latest = no_frame_yet;
  for (unsigned rank = 0; rank < contacts_.size(); ++rank) {
    const auto& [frame, version] = contacts_[rank].status.offered;
    if (version != orders_.asked || frame == no_frame_yet || (matcher.frame() && !matcher.is_in_step(rank))) continue;
    if (latest == no_frame_yet ||
        frames_between(static_cast<std::uint32_t>(latest), static_cast<std::uint32_t>(frame)) > 0)
      latest = frame;
  }
  return latest;
}

bool SwapCoordinator::is_due(std::uint64_t version, const Matcher& matcher, std::int64_t now_ns) noexcept {
  const auto advance = [&](std::uint64_t& step) {
    step = version;
    announce();
  };
  if (orders_.staged != version) {
    convened_ns_ = now_ns;
    advance(orders_.staged);
  }
  const auto have_all = [&](auto reached) {
    return now_ns - convened_ns_ > patience_ns_ ||
           std::ranges::all_of(contacts_, [&](const Contact& contact) { return reached(contact.status) == version; });
  };
  // Only once all are ready, because a rank that has made its offer begins no frame until the last has.
  if (orders_.asked != version) {
    if (!have_all([](const Status& status) { return status.ready; })) return false;
    advance(orders_.asked);
  }
  if (orders_.agreed.version != version) {
    if (!have_all([](const Status& status) { return status.offered.version; })) return false;
    orders_.agreed.frame = latest_offer(matcher);
    advance(orders_.agreed.version);
  }
  const std::uint64_t frame = orders_.agreed.frame;
  const bool is_reached = frame == no_frame_yet ||
                          (matcher.frame() && frames_between(*matcher.frame(), static_cast<std::uint32_t>(frame)) <= 0);
  if (!is_reached && now_ns - convened_ns_ <= patience_ns_ + patience_ns_ / 2) return false;
  orders_.agreed.frame = no_frame_yet;  // For a rank whose camera does not get that far.
  announce();
  return true;
}

void SwapCoordinator::note_pace(unsigned rank, const Result& result) noexcept {
  Contact& contact = contacts_[rank];
  const Outcome outcome = result.record.verdict.outcome;
  contact.has_skipped =
      contact.has_skipped || outcome == Outcome::dropped_skipped || outcome == Outcome::dropped_lapped;
  if (!result.is_sent()) return;
  const FrameRecord& record = result.record;
  const FrameRecord before = std::exchange(contact.last_sent, record);
  const std::int64_t frames = std::max(1, frames_between(before.frame, record.frame));
  const std::int64_t period_ns = std::max(period_ns_, (record.last_pixel_ns - before.last_pixel_ns) / frames);
  const bool counts = std::exchange(contact.has_skipped, false) && record.last_pixel_ns > 0;
  std::shift_left(contact.tails.begin(), contact.tails.end(), 1);
  contact.tails.back() =
      counts ? static_cast<double>(result.ready_ns - record.last_pixel_ns) / static_cast<double>(period_ns) : 0;
  double tail = 0;
  for (const Contact& other : contacts_) tail = std::max(tail, std::ranges::min(other.tails));
  // Each rank must be free again before the next frame that counts is overtaken.
  const auto periods = static_cast<std::uint64_t>(tail > 1 ? std::min(1.25 * tail + 1, 1024.0) : 1);
  const std::uint64_t mask = std::bit_ceil(periods) - 1;
  if (std::exchange(orders_.stride_mask, mask) != mask) announce();
}

}  // namespace tau0::cluster
