#include "sim/ack_client.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace tau0::sim {

bool AckClient::connect() {
  if (!socket_) socket_ = connect_for_acks(socket_name_);
  return is_connected();
}

// It fails only if the controller has gone, which `receive` finds out.
void AckClient::request(std::uint32_t frame) const noexcept {
  send(socket_.get(), &frame, sizeof frame, MSG_NOSIGNAL);
}

std::optional<FrameAck> AckClient::receive() noexcept {
  FrameAck ack;
  const ssize_t size = recv(socket_.get(), &ack, sizeof ack, MSG_DONTWAIT);
  if (size == sizeof ack) return ack;
  if (size >= 0 || errno != EAGAIN) socket_ = {};
  return std::nullopt;
}

}  // namespace tau0::sim
