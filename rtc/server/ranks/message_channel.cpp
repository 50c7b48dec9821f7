#include "rtc/server/ranks/message_channel.hpp"

#include <algorithm>
#include <utility>

#include "rtc/base/clock.hpp"

namespace tau0::cluster {
namespace {

constexpr std::size_t piece_bytes = 60'000;  // Open MPI sends that over TCP in one go.
constexpr std::int64_t beat_ns = 100 * ns_per_ms;

struct Envelope {
  std::uint32_t size;
  Subject subject;
  bool is_last;
};

}  // namespace

MessageChannel::MessageChannel(World& world, unsigned peer)
    : out_(world.make_slot(peer, Tag::message, sizeof(Envelope) + piece_bytes)),
      in_(world.make_slot(peer, Tag::message, sizeof(Envelope) + piece_bytes)),
      heart_(world, peer, Tag::beat),
      other_heart_(world, peer, Tag::beat) {}

bool MessageChannel::carry(std::int64_t now_ns) noexcept {
  if (std::uint8_t beat = 0; other_heart_.see(beat)) ++beats_;
  if (now_ns - beaten_ns_ > beat_ns && heart_.show(0)) beaten_ns_ = now_ns;

  bool has_moved = false;
  if (has_outgoing_ && !out_.is_busy()) {
    is_sending_ = !is_sending_;
    is_sending_ ? out_.send(out_.bytes().first(sizeof(Envelope) + out_.as<Envelope>()->size), true)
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

bool MessageChannel::offer(const Message& message, std::size_t& done) {
  if (has_outgoing_) return false;
  const std::size_t size = std::min(piece_bytes, message.bytes().size() - done);
  std::ranges::copy(std::span(message.bytes()).subspan(done, size), out_.as<std::byte>(sizeof(Envelope)));
  done += size;
  *out_.as<Envelope>() = {static_cast<std::uint32_t>(size), message.subject(), done == message.bytes().size()};
  has_outgoing_ = true;
  return done == message.bytes().size();
}

std::optional<Message> MessageChannel::collect() {
  if (!has_incoming_) return std::nullopt;
  const Envelope envelope = *in_.as<Envelope>();
  const std::byte* piece = in_.as<std::byte>(sizeof(Envelope));
  pieces_.insert(pieces_.end(), piece, piece + std::min<std::size_t>(envelope.size, piece_bytes));
  has_incoming_ = false;
  if (!envelope.is_last) return std::nullopt;
  return Message(envelope.subject, std::exchange(pieces_, {}));
}

}  // namespace tau0::cluster
