// Messages from a rank to itself, as the root's own share sends them: one copy, and no call of MPI. Real-time, but for
// `make_slot`.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "rtc/base/pages.hpp"
#include "rtc/server/ranks/world.hpp"

namespace tau0::cluster {

class Loopback {
 public:
  Slot& make_slot(int tag, std::size_t bytes) { return slots_.emplace_back(queues_[tag], bytes); }

 private:
  class LocalSlot;
  /// The slots that wait, the oldest first. They all send, or all receive.
  struct Queue {
    LocalSlot* first = nullptr;
    LocalSlot* last = nullptr;
    bool are_senders = false;
  };

  class LocalSlot final : public Slot {
   public:
    LocalSlot(Queue& queue, std::size_t bytes) : queue_(queue), memory_(bytes) {}

    [[nodiscard]] std::span<std::byte> bytes() const noexcept override { return memory_.bytes(); }
    [[nodiscard]] bool is_busy() const noexcept override { return is_busy_; }
    void send(std::span<const std::byte> message, bool /*awaits_receiver*/) noexcept override {
      message_ = message;
      match(true);
    }
    void receive() noexcept override { match(false); }

   private:
    void match(bool is_sender) noexcept {
      if (queue_.first != nullptr && queue_.are_senders != is_sender) {
        LocalSlot& other = *std::exchange(queue_.first, queue_.first->next_);
        std::ranges::copy((is_sender ? *this : other).message_, (is_sender ? other : *this).bytes().begin());
        other.is_busy_ = false;
        return;
      }
      (queue_.first == nullptr ? queue_.first : queue_.last->next_) = this;
      queue_.last = this;
      queue_.are_senders = is_sender;
      next_ = nullptr;
      is_busy_ = true;
    }

    Queue& queue_;
    Pages memory_;
    std::span<const std::byte> message_;
    LocalSlot* next_ = nullptr;
    bool is_busy_ = false;
  };

  std::map<int, Queue> queues_;
  std::deque<LocalSlot> slots_;
};

}  // namespace tau0::cluster
