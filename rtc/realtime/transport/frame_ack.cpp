#include "rtc/realtime/transport/frame_ack.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

namespace tau0 {
namespace {

FileDescriptor open_ack_socket(const std::string& name, int flags, decltype(&connect) attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  FileDescriptor file(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  if (!file || attach(file.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
  return file;
}

}  // namespace

std::string ack_socket_name(std::span<const Endpoint> sources, std::span<const Endpoint> sinks) {
  // Containers may share their network and not /dev/shm, and then one shm:// name stands for two loops.
  struct stat shared_memory {};
  stat("/dev/shm", &shared_memory);
  std::string key = std::to_string(shared_memory.st_dev);
  for (const Endpoint& source : sources) key += source.address;
  // Several loops may share multicast cameras. A doorbell's path is left out, since it has many spellings.
  for (const Endpoint& sink : sinks) key += sink.address.starts_with("doorbell://") ? "" : sink.address;
  return "tau0-ack-1-" + std::to_string(std::hash<std::string>()(key));
}

FileDescriptor listen_for_acks(const std::string& name) {
  FileDescriptor file = open_ack_socket(name, 0, bind);
  return file && listen(file.get(), 1) == 0 ? std::move(file) : FileDescriptor();
}

FileDescriptor connect_for_acks(const std::string& name) {
  FileDescriptor file = open_ack_socket(name, SOCK_NONBLOCK, connect);
  return file && is_own_user(file) ? std::move(file) : FileDescriptor();
}

bool is_own_user(const FileDescriptor& connection) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace tau0
