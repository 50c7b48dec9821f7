#include "rtc/realtime/transport/decoded_source.hpp"

namespace tau0 {
namespace {

/// Only if it has changed, since a GPU may be polling the line.
void copy_word(std::uint64_t& from, std::uint64_t& to) noexcept {
  const std::uint64_t value = HostMemory::load_acquire(from);
  if (value != HostMemory::load_acquire(to)) HostMemory::store_release(to, value);
}

bool is_same_frame(Progress one, Progress other) noexcept {
  return one.number == other.number && one.epoch == other.epoch;
}

}  // namespace

DecodedSource::DecodedSource(std::shared_ptr<Source> raw, const Sensor& sensor)
    : raw_(std::move(raw)),
      frames_(raw_->ring()),
      memory_(FrameRing::bytes_for(sensor.frame_bytes())),
      images_(memory_.bytes().data(), sensor.frame_bytes(), sensor.raw_rows()),
      decoder_(sensor) {}

// The head is read first and written last, so that the frames before it are final in both rings.
void DecodedSource::poll() noexcept {
  raw_->poll();
  FrameRingHeader& theirs = frames_.header();
  FrameRingHeader& own = images_.header();
  const std::uint64_t head = HostMemory::load_acquire(theirs.head);
  const std::uint32_t newest = Progress::unpack(head).number;
  const bool has_moved_on = head != HostMemory::load_acquire(own.head);
  for (std::uint32_t back = has_moved_on ? frame_slots : 1; back > 0; --back) follow_slot(newest - (back - 1));
  for (const auto word : {&FrameRingHeader::begun, &FrameRingHeader::origin, &FrameRingHeader::overrun,
                          &FrameRingHeader::ignored, &FrameRingHeader::restarts})
    copy_word(theirs.*word, own.*word);
  if (has_moved_on) HostMemory::store_release(own.head, head);
}

void DecodedSource::follow_slot(std::uint32_t number) noexcept {
  FrameSlot& theirs = frames_.slot(number);
  FrameSlot& own = images_.slot(number);
  Progress arrived = Progress::unpack(HostMemory::load_acquire(theirs.progress));
  arrived.rows = std::min(arrived.rows, static_cast<std::uint16_t>(frames_.rows()));  // Another process wrote it.
  Progress done = Progress::unpack(HostMemory::load_acquire(own.progress));
  if (!is_same_frame(done, arrived)) {
    // As in FrameWriter, the slot is counted and claimed before anything in it changes.
    copy_word(frames_.header().begun, images_.header().begun);
    done = {arrived.number, arrived.epoch, 0};
    HostMemory::store_release(own.progress, done.pack());
    HostMemory::fence_writes();
  }
  if (arrived.rows > done.rows)
    decoder_.decode(frames_.pixels(number), images_.pixels(number), done.rows, arrived.rows);
  const std::uint64_t first_pixel_ns = HostMemory::load_acquire(theirs.first_pixel_ns);
  const std::uint64_t last_pixel_ns = HostMemory::load_acquire(theirs.last_pixel_ns);
  HostMemory::fence_reads();
  if (!is_same_frame(Progress::unpack(HostMemory::load_acquire(theirs.progress)), arrived)) return;  // It was lapped.
  if (first_pixel_ns != HostMemory::load_acquire(own.first_pixel_ns))
    HostMemory::store_release(own.first_pixel_ns, first_pixel_ns);
  if (arrived.rows <= done.rows) return;
  HostMemory::store_release(own.last_pixel_ns, last_pixel_ns);
  HostMemory::store_release(own.progress, arrived.pack());
}

}  // namespace tau0
