#include "drivers/rdma/static_receiver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"

namespace tau0::rdma {
namespace {

/// Two signalling NaNs, or four unlike pixels. A packet that begins or ends with it is taken for lost.
constexpr std::uint64_t empty_mark = 0x7fa3'19c5'ff96'e45bULL;
constexpr std::size_t word_bytes = sizeof empty_mark;
constexpr std::size_t most_bytes_at_once = 32768;  // They are still in the nearest cache for their CRC.
constexpr std::uint64_t refusals_for_alarm = 8;

PageLayout checked(const PageLayout& layout) {
  if (layout.frame_bytes % word_bytes == 0) return layout;
  throw InputError(fmt::format("a frame has {} bytes, but a static sender's must be a multiple of {}",
                               layout.frame_bytes, word_bytes),
                   "count the sender's padding in the sensor's size");
}

}  // namespace

StaticReceiver::StaticReceiver(const Sensor& sensor, double rate_hz, const PageLayout& layout)
    : layout_(checked(layout)),
      period_ns_(ns_per_s / rate_hz),
      frame_offset_(sensor.frame_offset),
      pages_(layout.pages() * layout.page_bytes()),
      ring_memory_(FrameRing::bytes_for(sensor.raw_bytes())),
      ring_(ring_memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows()),
      writer_(ring_, rate_hz) {
  for (std::uint32_t page = 0; page < layout_.pages(); ++page) {
    mark(page);
    word_at(page, layout_.metadata_offset()).store(empty_mark, std::memory_order_relaxed);
  }
}

void StaticReceiver::poll(std::span<const std::uint32_t> immediates, std::int64_t now_ns) noexcept {
  now_ns_ = now_ns;
  if (polled_ns_ == 0) polled_ns_ = now_ns;
  // Not as a frame ends, which would delay its command; nor with a backlog, since the sender may be anywhere then.
  if (immediates.empty()) mark_a_used_page();
  for (const std::uint32_t immediate : immediates) take(immediate);
  copy_landed_packets();
  // A frame's number comes only at its end, so until then it is a guess.
  if (is_watching_next_page() && has_landed(next_page(), 0) &&
      begin(writer_.current().number + 1, next_page(), polled_ns_))
    copy_landed_packets();
  polled_ns_ = now_ns;
}

void StaticReceiver::take(std::uint32_t immediate) noexcept {
  if (std::exchange(last_immediate_, immediate) == immediate) return count(Fate::duplicate);
  const std::optional<FrameMetadata> metadata = take_metadata(immediate);
  if (!metadata) return;
  const std::uint32_t page = layout_.page_of(immediate);
  const std::uint32_t number = extend(metadata->number);
  if (std::exchange(was_lapped_, false)) writer_.mark_overrun(number);
  if (copy_ && !copy_->senders_crc && page == page_ && writer_.is_on(number)) {
    readout_ns_ = std::min(polled_ns_ - begun_ns_, static_cast<std::int64_t>(period_ns_));
  } else if (!begin_unforeseen(number, page)) {
    return;
  }
  ended_page_ = page;
  // What follows a frame that was cut off is the rest of that frame, whatever its size.
  const bool is_cut_off = (metadata->flags & FrameMetadata::cut_off) != 0;
  if (std::exchange(was_cut_off_, is_cut_off) || is_cut_off || metadata->bytes != layout_.frame_bytes)
    return end(Fate::wrong_size);
  if (copy_) copy_->senders_crc = metadata->crc;
  copy_landed_packets();
}

/// Only if it is that of the very packet that raised this completion. It is erased, so that none is used twice.
std::optional<FrameMetadata> StaticReceiver::take_metadata(std::uint32_t immediate) noexcept {
  const std::uint32_t page = layout_.page_of(immediate);
  std::uint64_t first_word =
      page < layout_.pages() ? word_at(page, layout_.metadata_offset()).load(std::memory_order_acquire) : empty_mark;
  if (first_word == empty_mark) {
    count(Fate::wrong_page);
    return std::nullopt;
  }
  const FrameMetadata metadata = FrameMetadata::decode(page_at(page).subspan(layout_.metadata_offset()));
  const auto lead = static_cast<std::int32_t>(layout_.immediate(page, metadata.psn) - immediate);
  // The first word has the PSN, so this also fails if other metadata came while this was read.
  if (lead == 0 && word_at(page, layout_.metadata_offset()).compare_exchange_strong(first_word, empty_mark))
    return metadata;
  was_lapped_ = was_lapped_ || lead >= 0;
  count(lead >= 0 ? Fate::overwritten : Fate::wrong_page);
  return std::nullopt;
}

/// The sender counts in 16 bits. A count that does not go on from the last, like the first, puts the loop's number
/// below 2¹⁶, so that cameras that start together agree.
std::uint32_t StaticReceiver::extend(std::uint16_t number) const noexcept {
  constexpr int near = 128;
  const Progress& last = writer_.current();
  const auto ahead = static_cast<std::uint16_t>(number - last.number);
  const auto behind = static_cast<std::uint16_t>(last.number - number);
  if (last.epoch != 0 && behind <= near) return last.number - behind;
  if (last.epoch != 0 && ahead <= near + 2 * static_cast<double>(now_ns_ - begun_ns_) / period_ns_)
    return last.number + ahead;
  return frame_offset_ + static_cast<std::uint16_t>(number - frame_offset_);
}

bool StaticReceiver::begin(std::uint32_t number, std::uint32_t page, std::int64_t first_pixel_ns) noexcept {
  if (!writer_.begin(number, first_pixel_ns)) return false;
  if (copy_) end(copy_->senders_crc ? Fate::lost_packet : Fate::lost_metadata);
  copy_ = Copy{};
  page_ = page;
  is_marked_[page] = false;
  begun_ns_ = first_pixel_ns;
  ignored_number_.store(UINT64_MAX, std::memory_order_relaxed);
  return true;
}

bool StaticReceiver::begin_unforeseen(std::uint32_t number, std::uint32_t page) noexcept {
  // Unless its page was watched, it began unseen. A date too late would look like skew between cameras.
  const bool was_watched = is_watching_next_page() && page == next_page();
  // Frames without metadata may have passed. One that is still coming has not reached its last packet.
  for (std::uint32_t other = 0; other < layout_.pages(); ++other)
    is_marked_[other] = is_marked_[other] && !has_landed(other, layout_.packets() - 1);
  if (begin(number, page, was_watched ? polled_ns_ : polled_ns_ - readout_ns_)) return true;
  ignored_number_ = number;
  is_marked_[next_page()] = false;  // A guess would break the run of numbers that shows a restart.
  return false;
}

bool StaticReceiver::is_watching_next_page() const noexcept {
  return writer_.current().epoch != 0 && (!copy_ || copy_->senders_crc) && is_marked_[next_page()];
}

// The metadata may overtake packets, so those are awaited until the next frame begins.
void StaticReceiver::copy_landed_packets() noexcept {
  if (!copy_) return;
  Copy& copy = *copy_;
  while (copy.packets < layout_.packets()) {
    const std::size_t from = offset_of(copy.packets);
    while (copy.packets < layout_.packets() && offset_of(copy.packets) - from < most_bytes_at_once &&
           has_landed(page_, copy.packets))
      ++copy.packets;
    const std::span<std::byte> part = writer_.pixels().subspan(from, offset_of(copy.packets) - from);
    if (part.empty()) return;
    std::memcpy(part.data(), &page_at(page_)[from], part.size());
    writer_.publish(std::min(from + part.size(), layout_.frame_bytes - 1), polled_ns_);  // Never the last row.
    copy.crc.add(part);
  }
  if (!copy.senders_crc) return;
  if (copy.crc.value() != *copy.senders_crc) return end(Fate::wrong_crc);
  writer_.publish(layout_.frame_bytes, polled_ns_);
  end(Fate::whole);
}

void StaticReceiver::end(Fate fate) noexcept {
  copy_.reset();
  count(fate);
}

void StaticReceiver::count(Fate fate) noexcept {
  ++counts_[static_cast<std::size_t>(fate)];
  if (fate == Fate::whole) {
    refused_in_a_row_.store(0, std::memory_order_relaxed);
  } else if (fate != Fate::duplicate) {
    last_refusal_ = fate;
    ++refused_in_a_row_;
  }
}

std::size_t StaticReceiver::offset_of(std::size_t packet) const noexcept {
  return std::min(packet * layout_.payload_bytes, layout_.frame_bytes);
}

std::span<std::byte> StaticReceiver::page_at(std::uint32_t page) const noexcept {
  return pages().subspan(page * layout_.page_bytes(), layout_.page_bytes());
}

std::atomic_ref<std::uint64_t> StaticReceiver::word_at(std::uint32_t page, std::size_t offset) const noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(&page_at(page)[offset]));
}

// Both ends, since nothing says in which order a packet's bytes are placed.
bool StaticReceiver::has_landed(std::uint32_t page, std::size_t packet) const noexcept {
  return word_at(page, offset_of(packet + 1) - word_bytes).load(std::memory_order_acquire) != empty_mark &&
         word_at(page, offset_of(packet)).load(std::memory_order_acquire) != empty_mark;
}

void StaticReceiver::mark(std::uint32_t page) noexcept {
  for (std::size_t packet = 0; packet < layout_.packets(); ++packet) {
    word_at(page, offset_of(packet)).store(empty_mark, std::memory_order_relaxed);
    word_at(page, offset_of(packet + 1) - word_bytes).store(empty_mark, std::memory_order_relaxed);
  }
  is_marked_[page] = true;
}

// Not the latest frame's, where duplicates may still land, nor those that the sender comes to next.
void StaticReceiver::mark_a_used_page() noexcept {
  for (std::uint32_t back = layout_.pages() / 2; back > 0; --back) {
    const std::uint32_t page = (ended_page_ + layout_.pages() - back) % layout_.pages();
    if (!is_marked_[page]) return mark(page);
  }
}

std::string StaticReceiver::alarm() const {
  if (refused_in_a_row_ < refusals_for_alarm) return {};
  const std::string lead = "the static sender's frames are refused, since ";
  switch (last_refusal_.load()) {
    case Fate::lost_packet:
    case Fate::lost_metadata:
      return lead + "each lacks a packet; check the link, and that its MTU is at least 64 bytes more than a payload";
    case Fate::wrong_crc:
      return lead + "their CRC is wrong; the sender must put the frame's CRC-32/JAMCRC into its metadata";
    case Fate::wrong_size:
      return lead + fmt::format(
                        "they have another size than {} bytes; check width, height and pixel_type, and that "
                        "the camera's frame ends with the sender's window",
                        layout_.frame_bytes);
    case Fate::wrong_page:
      return lead + R"(their metadata is not in the page that they name; check "static.page_bits", and the sender's )"
                    "address, pages, page size and frame size";
    case Fate::overwritten: return lead + "they are overwritten before they are read; lower the frame rate";
    case Fate::whole:
    case Fate::duplicate: break;
  }
  return {};
}

Counters StaticReceiver::counters() const {
  constexpr std::array<const char*, fate_count> names{"whole_frames",  "duplicate",  "lost_packet",
                                                      "lost_metadata", "wrong_crc",  "wrong_frame_size",
                                                      "wrong_page",    "overwritten"};
  Counters counters;
  counters.reserve(fate_count);
  for (std::size_t fate = 0; fate < fate_count; ++fate) counters.emplace_back(names.at(fate), counts_.at(fate));
  return counters;
}

}  // namespace tau0::rdma
