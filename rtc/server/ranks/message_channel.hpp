// The messages to and from one other rank, and its heartbeat. They travel in small pieces, so that a real-time
// thread can carry them between frames, and no other thread needs to call MPI meanwhile.
#pragma once

#include <atomic>
#include <optional>

#include "rtc/server/ranks/message.hpp"
#include "rtc/server/ranks/shared_status.hpp"

namespace tau0::cluster {

class MessageChannel {
 public:
  MessageChannel(World& world, unsigned peer);

  /// Real-time, for the thread that has the world. Returns whether a piece of a message has moved.
  bool progress(std::int64_t now_ns) noexcept;
  /// It rises ten times a second while the other rank lives.
  [[nodiscard]] std::uint64_t heartbeats() const noexcept { return heartbeats_; }

  // For one other thread at a time. Neither waits.
  /// Hands over the piece from `done` on, if there is room, and moves `done` on. True once that was the last.
  bool try_send(const Message& message, std::size_t& done);
  std::optional<Message> try_receive();
  [[nodiscard]] bool has_piece() const noexcept { return has_incoming_; }
  /// Whether the other rank has taken all that was handed over.
  [[nodiscard]] bool is_delivered() const noexcept { return !has_outgoing_; }

 private:
  Slot& out_;
  Slot& in_;
  SharedStatus<std::uint8_t> heartbeat_out_;
  SharedStatusReader<std::uint8_t> heartbeat_in_;
  // While one is true, its slot is not the writer's.
  std::atomic<bool> has_outgoing_{false};
  std::atomic<bool> has_incoming_{false};
  std::atomic<std::uint64_t> heartbeats_{0};
  bool is_sending_ = false;
  bool is_receiving_ = false;
  std::int64_t heartbeat_sent_ns_ = 0;
  std::vector<std::byte> pieces_;
};

}  // namespace tau0::cluster
