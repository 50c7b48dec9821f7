#include "rtc/server/ranks/message_channel.hpp"

#include <algorithm>

#include "rtc/base/clock.hpp"

namespace tau0::cluster {
namespace {

constexpr std::size_t piece_bytes = 60'000;  // Open MPI sends that over TCP in one go.
constexpr std::int64_t heartbeat_interval_ns = 100 * ns_per_ms;

struct PieceHeader {
  std::uint32_t size;
  MessageType type;
  bool is_last;
};

}  // namespace

MessageChannel::MessageChannel(World& world, unsigned peer)
    : out_(world.make_slot(peer, Tag::message, sizeof(PieceHeader) + piece_bytes)),
      in_(world.make_slot(peer, Tag::message, sizeof(PieceHeader) + piece_bytes)),
      heartbeat_out_(world, peer, Tag::heartbeat),
      heartbeat_in_(world, peer, Tag::heartbeat) {}

bool MessageChannel::progress(std::int64_t now_ns) noexcept {
  if (std::uint8_t heartbeat = 0; heartbeat_in_.try_read(heartbeat)) ++heartbeats_;
  if (now_ns - heartbeat_sent_ns_ > heartbeat_interval_ns && heartbeat_out_.try_publish(0)) heartbeat_sent_ns_ = now_ns;

  bool has_moved = false;
  if (has_outgoing_ && !out_.is_busy()) {
    is_sending_ = !is_sending_;
    is_sending_ ? out_.send(out_.bytes().first(sizeof(PieceHeader) + out_.as<PieceHeader>()->size), true)
                : has_outgoing_.store(false);
    has_moved = true;
  }
  if (!has_incoming_ && !in_.is_busy()) {
    is_receiving_ = !is_receiving_;
    is_receiving_ ? in_.receive() : has_incoming_.store(true);
    has_moved = true;
  }
  return has_moved;
}

bool MessageChannel::try_send(const Message& message, std::size_t& done) {
  if (has_outgoing_) return false;
  const std::size_t size = std::min(piece_bytes, message.bytes().size() - done);
  std::ranges::copy(std::span(message.bytes()).subspan(done, size), out_.as<std::byte>(sizeof(PieceHeader)));
  done += size;
  *out_.as<PieceHeader>() = {static_cast<std::uint32_t>(size), message.type(), done == message.bytes().size()};
  has_outgoing_ = true;
  return done == message.bytes().size();
}

std::optional<Message> MessageChannel::try_receive() {
  if (!has_incoming_) return std::nullopt;
  const PieceHeader header = *in_.as<PieceHeader>();
  const std::byte* piece = in_.as<std::byte>(sizeof(PieceHeader));
  pieces_.insert(pieces_.end(), piece, piece + std::min<std::size_t>(header.size, piece_bytes));
  has_incoming_ = false;
  if (!header.is_last) return std::nullopt;
  return Message(header.type, std::exchange(pieces_, {}));
}

}  // namespace tau0::cluster
