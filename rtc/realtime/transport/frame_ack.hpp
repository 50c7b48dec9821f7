// The protocol by which a lock-step simulator learns how a frame ended, since a DM gets nothing for a held one. It
// runs on a Unix socket beside the transports, between processes of one user: the simulator sends a frame number, and
// the controller answers with a FrameAck. No camera or DM sees any of it.
#pragma once

#include <span>
#include <string>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/frame_record.hpp"

namespace tau0 {

struct alignas(8) FrameAck {
  std::uint32_t frame = 0;
  Outcome outcome = Outcome::dropped_absent;
  bool has_ended = false;    ///< False if the engine has not ended this frame, and never will.
  bool has_command = false;  ///< Every sink has taken a command for it.
};

/// In the abstract namespace, so a crash leaves nothing behind. Both sides derive it from their addresses.
std::string ack_socket_name(std::span<const Endpoint> sources, std::span<const Endpoint> sinks);

/// No descriptor if the name is taken.
FileDescriptor listen_for_acks(const std::string& name);
/// It does not wait. No descriptor unless a controller of our user listens.
FileDescriptor connect_for_acks(const std::string& name);
/// Whether the process at the other end of this connection has our user.
bool is_own_user(const FileDescriptor& connection) noexcept;

}  // namespace tau0
