#include "rtc/realtime/rings/frame_writer.hpp"

#include "rtc/base/clock.hpp"
#include "rtc/base/host_memory.hpp"

namespace tau0 {
namespace {

// docs/conventions.md tells these rules in words.
constexpr std::int32_t small_jump = 128;
constexpr std::int32_t long_jump = 1024;
constexpr std::int32_t stale_depth = 16;
constexpr std::int64_t stale_lifetime_ns = 250 * ns_per_ms;  // No network delays a packet for longer.
constexpr std::int32_t run_step = 16;
constexpr unsigned run_length = 3;

void increment(std::uint64_t& counter) noexcept {
  HostMemory::store_release(counter, HostMemory::load_acquire(counter) + 1);
}

}  // namespace

/// Whether the frames up to this one were really lost: the time of silence, or a socket's overflow, explains the jump.
bool FrameWriter::is_outage(std::uint32_t number, std::int64_t arrival_ns) const noexcept {
  const std::int32_t ahead = frames_between(current_.number, number);
  const double periods = static_cast<double>(arrival_ns - begun_ns_) / ns_per_s * rate_hz_;
  const bool has_overrun =
      HostMemory::load_acquire(ring_.header().overrun) == Progress{number, current_.epoch, 0}.pack();
  return ahead > 0 && (ahead <= 2 * periods || has_overrun);
}

FrameWriter::Admission FrameWriter::admit(std::uint32_t number, std::int64_t arrival_ns) noexcept {
  if (current_.epoch == 0) {
    far_first_ = number;
    return Admission::restart;
  }
  const std::int32_t ahead = frames_between(current_.number, number);
  if (ahead > 0 && (ahead <= small_jump || (ahead <= long_jump && is_outage(number, arrival_ns))))
    return Admission::follow;

  const std::int32_t step = frames_between(far_last_, number);
  if (far_count_ > 0 && step == 0) return Admission::ignore;  // Another packet of the same frame.
  if (far_count_ == 0 || step < 0 || step > run_step) {
    if (ahead <= 0 && ahead >= -stale_depth && arrival_ns - begun_ns_ < stale_lifetime_ns) return Admission::ignore;
    far_first_ = number;
    far_count_ = 0;
  }
  far_last_ = number;
  if (++far_count_ < run_length) return Admission::ignore;
  return is_outage(number, arrival_ns) ? Admission::follow : Admission::restart;
}

void FrameWriter::start_epoch(std::uint32_t first_number) noexcept {
  FrameRingHeader& header = ring_.header();
  const std::uint16_t previous = Progress::unpack(HostMemory::load_acquire(header.head)).epoch;
  if (previous != 0) increment(header.restarts);
  current_.epoch = static_cast<std::uint16_t>(previous % UINT16_MAX + 1);
  const auto begun = static_cast<std::uint32_t>(HostMemory::load_acquire(header.begun));
  HostMemory::store_release(header.origin, std::uint64_t{first_number} << 32 | begun);
}

bool FrameWriter::begin(std::uint32_t number, std::int64_t arrival_ns) noexcept {
  const Admission admission = admit(number, arrival_ns);
  if (admission == Admission::ignore) {
    increment(ring_.header().ignored);
    return false;
  }
  if (admission == Admission::restart) start_epoch(far_first_);  // So the frames that proved it count too.
  claim(number, arrival_ns);
  return true;
}

void FrameWriter::begin_lost(std::uint32_t number, std::int64_t now_ns) noexcept {
  mark_overrun(number);
  claim(number, now_ns);
}

void FrameWriter::claim(std::uint32_t number, std::int64_t arrival_ns) noexcept {
  far_count_ = 0;
  begun_ns_ = arrival_ns;
  current_.number = number;
  current_.rows = 0;

  // The slot is claimed before anything in it changes: that is what a reader's lap check sees.
  FrameSlot& slot = ring_.slot(number);
  increment(ring_.header().begun);
  HostMemory::store_release(slot.progress, current_.pack());
  HostMemory::fence_writes();
  HostMemory::store_release(slot.first_pixel_ns, static_cast<std::uint64_t>(arrival_ns));
  const auto begun = static_cast<std::uint16_t>(HostMemory::load_acquire(ring_.header().begun));
  HostMemory::store_release(ring_.header().head, Progress{number, current_.epoch, begun}.pack());
}

void FrameWriter::publish(std::size_t bytes, std::int64_t arrival_ns) noexcept {
  const auto rows = static_cast<std::uint16_t>(bytes * ring_.rows() / ring_.frame_bytes());
  if (rows <= current_.rows) return;
  current_.rows = rows;
  FrameSlot& slot = ring_.slot(current_.number);
  if (rows == ring_.rows()) HostMemory::store_release(slot.last_pixel_ns, static_cast<std::uint64_t>(arrival_ns));
  HostMemory::store_release(slot.progress, current_.pack());
}

void FrameWriter::mark_overrun(std::uint32_t number) noexcept {
  HostMemory::store_release(ring_.header().overrun, Progress{number, current_.epoch, 0}.pack());
}

}  // namespace tau0
