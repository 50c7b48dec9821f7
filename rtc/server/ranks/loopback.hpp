// Messages from a rank to itself, as the root's own share sends them: one copy, and no call of MPI.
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
  Slot& make_slot(int tag, std::size_t bytes) { return ends_.emplace_back(lines_[tag], bytes); }

 private:
  class End;
  /// The slots that wait, the oldest first. They all send, or all receive.
  struct Line {
    End* first = nullptr;
    End* last = nullptr;
    bool are_senders = false;
  };

  class End final : public Slot {
   public:
    End(Line& line, std::size_t bytes) : line_(line), memory_(bytes) {}

    [[nodiscard]] std::span<std::byte> bytes() const noexcept override { return memory_.bytes(); }
    [[nodiscard]] bool is_busy() const noexcept override { return is_busy_; }
    void send(std::span<const std::byte> message, bool /*awaits_receiver*/) noexcept override {
      message_ = message;
      meet(true);
    }
    void receive() noexcept override { meet(false); }

   private:
    void meet(bool is_sender) noexcept {
      if (line_.first != nullptr && line_.are_senders != is_sender) {
        End& other = *std::exchange(line_.first, line_.first->next_);
        std::ranges::copy((is_sender ? *this : other).message_, (is_sender ? other : *this).bytes().begin());
        other.is_busy_ = false;
        return;
      }
      (line_.first == nullptr ? line_.first : line_.last->next_) = this;
      line_.last = this;
      line_.are_senders = is_sender;
      next_ = nullptr;
      is_busy_ = true;
    }

    Line& line_;
    Pages memory_;
    std::span<const std::byte> message_;
    End* next_ = nullptr;
    bool is_busy_ = false;
  };

  std::map<int, Line> lines_;
  std::deque<End> ends_;
};

}  // namespace tau0::cluster
