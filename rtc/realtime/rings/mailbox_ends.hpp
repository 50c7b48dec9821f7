// Writes a command into a mailbox, and reads one from it, on the CPU. Real-time.
#pragma once

#include <optional>
#include <vector>

#include "rtc/realtime/rings/mailbox.hpp"

namespace tau0 {

/// Real-time. Serials count from 1.
void post(const Mailbox& mailbox, std::uint64_t serial, std::uint32_t frame, std::span<const float> command) noexcept;

/// Takes that command's slot into this core's cache, away from the readers of its last one. Real-time.
void prefetch_slot(const Mailbox& mailbox, std::uint64_t serial) noexcept;

class MailboxReader {
 public:
  /// It starts after the commands that are there already.
  explicit MailboxReader(const Mailbox& mailbox);

  /// Takes the oldest command that is left and has not been taken, and returns its frame number. Else `command` is left
  /// alone.
  std::optional<std::uint32_t> receive(std::span<float> command) noexcept;

 private:
  Mailbox mailbox_;
  std::vector<float> copy_;
  std::uint64_t taken_;
};

}  // namespace tau0
