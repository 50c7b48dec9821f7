#include "drivers/datagram/sender_filter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/frame_number.hpp"

namespace tau0::net {
namespace {

constexpr std::int64_t least_silence_ns = 500 * ns_per_ms;
constexpr std::int64_t most_silence_ns = 10 * ns_per_s;
constexpr std::int64_t silent_intervals = 4;
constexpr std::int64_t silences_after_overlap = 6;
constexpr std::uint64_t frames_to_succeed = 3;
constexpr std::int32_t most_run_step = 16;
constexpr std::int32_t near_frames = 2;
constexpr std::uint64_t frames_to_fix_port = 2;
// A camera that opens a socket for each frame gets the same port twice now and then.
constexpr std::uint64_t frames_to_fix_changing_port = 16;
constexpr std::uint64_t broken_frames_to_doubt = 8;

bool have_same_host(const Peer& one, const Peer& other) noexcept {
  return std::ranges::equal(host_of(one.address()), host_of(other.address()));
}

bool is_near(std::uint32_t one, std::uint32_t other) noexcept {
  return std::abs(std::int64_t{frames_between(one, other)}) <= near_frames;
}

/// For a counter with one writer, which needs no locked instruction.
void count_up(std::atomic<std::uint64_t>& counter) noexcept {
  counter.store(counter.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

}  // namespace

SenderFilter::SenderFilter(FrameAssembler& assembler, std::optional<Address> only_host)
    : assembler_(assembler), only_host_(std::move(only_host)) {}

bool SenderFilter::admits(const Peer& peer, std::span<const std::byte> datagram, std::int64_t time_ns) noexcept {
  const std::optional<std::uint32_t> frame = assembler_.frame_of(datagram);
  if (only_host_ && !std::ranges::equal(only_host_->host(), host_of(peer.address()))) {
    assembler_.refuse(Fault::sender);
    if (frame) report(peer, true, true);
    return false;
  }
  if (!frame) return true;  // The assembler refuses it, and knows why.
  if (camera_.peer == Peer{}) camera_ = {.peer = peer, .frame = *frame, .frame_begun_ns = time_ns};
  if (is_camera(peer) || continues_camera(peer, *frame)) return true;

  Other& other = entry_for(peer, *frame, time_ns);
  if (begins_frame(other, *frame, time_ns) && has_succeeded_camera(other)) {
    adopt(other);
    return true;
  }
  assembler_.refuse(Fault::sender);
  // A restarted lock-step simulator waits to be told. But a second sender's numbers may be the camera's too.
  if (!other.has_overlapped) assembler_.note_ignored(*frame);
  report(peer, false, other.frame_count >= frames_to_succeed);
  return false;
}

void SenderFilter::note_taken(const Peer& peer, std::int64_t time_ns) noexcept {
  const auto [frame, fault, is_payload] = assembler_.last_taken();
  if (!is_camera(peer) && !follow_port(peer, time_ns)) return;
  camera_.heard_ns = time_ns;
  count_up(camera_packets_);
  if (is_malformed(fault)) return;
  if (std::exchange(camera_.frame, frame) != frame) {
    camera_.intervals_ns = {camera_.intervals_ns[1], time_ns - std::exchange(camera_.frame_begun_ns, time_ns)};
    ++camera_.frames_since_whole;
  }
  if (fault == Fault::none && is_payload && assembler_.is_whole()) {
    ++camera_.whole_frames;
    camera_.frames_since_whole = 0;
  }
}

void SenderFilter::note_overflow(std::int64_t time_ns) noexcept {
  camera_.heard_ns = time_ns;
  for (Other& other : others_) other.alone_ns = 0;
}

/// It goes by the camera's own pace, which in lock-step has nothing to do with `rate_hz`. One pause does not count.
std::int64_t SenderFilter::silence_ns() const noexcept {
  return std::clamp(silent_intervals * std::ranges::min(camera_.intervals_ns), least_silence_ns, most_silence_ns);
}

bool SenderFilter::may_change_port() const noexcept {
  return camera_.whole_frames < (camera_.changes_port ? frames_to_fix_changing_port : frames_to_fix_port);
}

bool SenderFilter::continues_camera(const Peer& peer, std::uint32_t frame) noexcept {
  if (!may_change_port() || !have_same_host(peer, camera_.peer) || !is_near(camera_.frame, frame)) return false;
  const Other* other = find(peer);
  const bool is_second = other != nullptr && (other->has_contradicted || other->frame_count >= frames_to_succeed);
  // If no frame comes whole without that port, it was the camera's after all.
  return !is_second || camera_.frames_since_whole >= broken_frames_to_doubt;
}

/// For a packet that was admitted from another port: whether it turned out to be the camera's newest.
bool SenderFilter::follow_port(const Peer& peer, std::int64_t time_ns) noexcept {
  const auto [frame, fault, is_payload] = assembler_.last_taken();
  if (fault == Fault::inconsistent) {
    Other& other = entry_for(peer, frame, time_ns);
    begins_frame(other, frame, time_ns);
    other.has_contradicted = true;
    report(peer, false, false);
  }
  if ((fault != Fault::none && fault != Fault::stale) || frames_between(camera_.frame, frame) < 0) return false;
  if (Other* other = find(peer)) forget(*other);
  camera_.peer = peer;
  camera_.changes_port = true;
  camera_.whole_frames = 0;
  return true;
}

SenderFilter::Other* SenderFilter::find(const Peer& peer) noexcept {
  auto* found = std::ranges::find(others_, peer, &Other::peer);
  return found == others_.end() ? nullptr : found;
}

SenderFilter::Other& SenderFilter::entry_for(const Peer& peer, std::uint32_t frame, std::int64_t time_ns) noexcept {
  if (Other* known = find(peer)) return *known;
  for (Other& other : others_) {
    if (other.heard_ns < time_ns - least_silence_ns || !have_same_host(other.peer, peer) ||
        !is_near(other.frames.back(), frame))
      continue;
    other.peer = peer;
    other.changes_port = true;
    return other;
  }
  Other& oldest = *std::ranges::min_element(others_, {}, &Other::heard_ns);
  oldest = {.peer = peer, .heard_ns = time_ns, .camera_packets = camera_packets_};
  return oldest;
}

bool SenderFilter::begins_frame(Other& other, std::uint32_t frame, std::int64_t time_ns) noexcept {
  if (std::exchange(other.camera_packets, camera_packets_) != camera_packets_) {
    other.has_overlapped = true;
    other.frames_alone = 0;
    other.alone_ns = 0;
  }
  // A gap in both streams may be a stall of the network or of this machine, so little of it counts.
  other.alone_ns += std::min(time_ns - std::max(other.heard_ns, camera_.heard_ns), silence_ns());
  other.heard_ns = time_ns;
  const std::int32_t step = frames_between(other.frames.back(), frame);
  if (step == 0 && other.frame_count > 0) return false;
  other.frames = {other.frames[1], other.frames[2], frame};
  other.frames_alone = step > 0 && step <= most_run_step ? other.frames_alone + 1 : 1;
  ++other.frame_count;
  return true;
}

bool SenderFilter::has_succeeded_camera(const Other& other) const noexcept {
  const bool has_run = other.frames_alone >= frames_to_succeed;
  if (other.has_overlapped) return has_run && other.alone_ns >= silences_after_overlap * silence_ns();
  if (has_run && other.heard_ns - camera_.heard_ns >= silence_ns()) return true;
  const bool has_same_host = have_same_host(other.peer, camera_.peer);
  // Such a camera has lost some frames, or restarted. That its last port is closed says nothing.
  if (camera_.changes_port && may_change_port()) return has_run && has_same_host && other.changes_port;
  const bool is_next = has_same_host && other.frames.back() == camera_.frame + 1;
  return (has_run || is_next) && is_closed_here(camera_.peer.address());
}

void SenderFilter::adopt(Other& other) noexcept {
  const bool has_run = other.frames_alone >= frames_to_succeed;
  // Or the ring's writer would want a run of its own, and a restart would cost two frames more.
  if (has_run) assembler_.pass_over(std::span(other.frames).first(2), now_ns());
  camera_ = {.peer = other.peer,
             .frame = other.frames.back(),
             .frame_begun_ns = other.heard_ns,
             .whole_frames = has_run && !other.changes_port ? frames_to_fix_port : 0,
             .changes_port = other.changes_port};
  forget(other);
}

void SenderFilter::forget(Other& other) noexcept {
  other = {};
  count_up(adoptions_);
}

void SenderFilter::report(const Peer& peer, bool is_wrong_host, bool is_lasting) noexcept {
  if (is_posted_.load(std::memory_order_acquire)) return;
  posted_ = {peer, camera_.peer, camera_packets_, adoptions_, is_wrong_host, is_lasting};
  is_posted_.store(true, std::memory_order_release);
}

std::string SenderFilter::alarm(std::int64_t now_ns) {
  if (is_posted_.load(std::memory_order_acquire)) {
    shown_ = posted_;
    shown_ns_ = now_ns;
    is_posted_.store(false, std::memory_order_release);
  }
  if (!shown_ || now_ns - shown_ns_ >= alarm_hold_ns) return {};
  const std::string refused = Address(shown_->refused.address()).numeric();
  if (shown_->is_wrong_host) {
    return fmt::format("frames from {} are refused, since the camera is {}; stop that sender, or correct the address",
                       refused, only_host_->host_text());
  }
  // The first frames of a restarted camera are no cause for an alarm.
  if (shown_->adoptions != adoptions_ || (!shown_->is_lasting && shown_->camera_packets == camera_packets_)) return {};
  return fmt::format(
      "a second sender, {}, is refused, since the frames come from {}; stop the one that is not the camera", refused,
      Address(shown_->camera.address()).numeric());
}

}  // namespace tau0::net
