#include "rtc/realtime/rings/mailbox_ends.hpp"

#include <algorithm>

#include "rtc/base/host_memory.hpp"

namespace tau0 {

void post(const Mailbox& mailbox, std::uint64_t serial, std::uint32_t frame, std::span<const float> command) noexcept {
  MailboxSlot& slot = mailbox.slot(serial);
  HostMemory::store_release(slot.serial, 0);
  HostMemory::fence_writes();
  HostMemory::store_release(slot.frame, frame);
  std::copy(command.begin(), command.end(), mailbox.values(serial).begin());
  HostMemory::store_release(slot.serial, serial);
  HostMemory::store_release(mailbox.header().published, serial);
}

#if defined(__x86_64__)
[[gnu::target("prfchw")]]
#endif
void prefetch_slot(const Mailbox& mailbox, std::uint64_t serial) noexcept {
  __builtin_prefetch(&mailbox.slot(serial), 1);
  const std::span<const std::byte> values = std::as_bytes(mailbox.values(serial));
  for (std::size_t at = 0; at < values.size(); at += cache_line_bytes) __builtin_prefetch(&values[at], 1);
}

MailboxReader::MailboxReader(const Mailbox& mailbox)
    : mailbox_(mailbox), copy_(mailbox.actuators()), taken_(HostMemory::load_acquire(mailbox.header().published)) {}

std::optional<std::uint32_t> MailboxReader::receive(std::span<float> command) noexcept {
  const std::uint64_t published = HostMemory::load_acquire(mailbox_.header().published);
  if (published < taken_) taken_ = 0;  // A new controller has emptied the mailbox.
  if (published > mailbox_slots) taken_ = std::max(taken_, published - mailbox_slots);
  while (taken_ < published) {
    MailboxSlot& slot = mailbox_.slot(++taken_);
    if (HostMemory::load_acquire(slot.serial) != taken_) continue;
    const std::uint64_t frame = HostMemory::load_acquire(slot.frame);
    std::copy_n(mailbox_.values(taken_).begin(), copy_.size(), copy_.begin());
    HostMemory::fence_reads();
    if (HostMemory::load_acquire(slot.serial) != taken_) continue;
    std::copy(copy_.begin(), copy_.end(), command.begin());
    return static_cast<std::uint32_t>(frame);
  }
  return std::nullopt;
}

}  // namespace tau0
