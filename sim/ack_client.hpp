// The simulator's end of the frame acknowledgements, which tell it how a frame ended. It never waits.
#pragma once

#include <optional>

#include "rtc/realtime/transport/frame_ack.hpp"

namespace tau0::sim {

class AckClient {
 public:
  explicit AckClient(std::string socket_name) : socket_name_(std::move(socket_name)) {}

  /// Whether it is connected afterwards.
  bool connect();
  /// False once `receive` has found that the controller has gone.
  [[nodiscard]] bool is_connected() const noexcept { return static_cast<bool>(socket_); }

  /// For a frame that has been sent whole.
  void request(std::uint32_t frame) const noexcept;
  std::optional<FrameAck> receive() noexcept;

 private:
  std::string socket_name_;
  FileDescriptor socket_;
};

}  // namespace tau0::sim
