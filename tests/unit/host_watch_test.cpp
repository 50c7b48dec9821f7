// The moment between a host's going and its being noticed, which a test of the whole program cannot hold open.
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sched.h>

#include <thread>

#include "drivers/udp/udp.hpp"
#include "rtc/base/big_endian.hpp"
#include "rtc/base/child_process.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

void run_ip(const std::string& words) {
  ChildProcess command({"/bin/sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; ip " + words});
  CHECK_MESSAGE(command.wait(hang_limit_s) == 0, command.output());
}

/// The frame number of the next command that has crossed the cable, if there is one.
std::optional<std::uint32_t> next_command_on(const FileDescriptor& tap) {
  constexpr std::size_t frame_number_at = 20 + 8 + 12;
  std::array<std::byte, 200> packet{};
  for (ssize_t size = 0; (size = recv(tap.get(), packet.data(), packet.size(), MSG_DONTWAIT)) >= 0;) {
    if (std::cmp_greater(size, frame_number_at)) return get_big_endian<std::uint32_t>(packet, frame_number_at);
  }
  return std::nullopt;
}

void check_that_queued_commands_never_arrive() {
  const std::string resolve = "neighbour replace 10.77.0.2 lladdr 02:00:00:00:00:02 dev near nud permanent";
  run_ip("link add near type veth peer name far && ip link set near up && ip link set far up");
  run_ip("address add 10.77.0.1/24 dev near && ip " + resolve);
  const FileDescriptor tap(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, htons(ETH_P_IP)));
  const int tap_bytes = 4 << 20;  // For the empty datagrams too.
  setsockopt(tap.get(), SOL_SOCKET, SO_RCVBUFFORCE, &tap_bytes, sizeof tap_bytes);
  const std::vector<float> command(4);
  std::unique_ptr<Sink> sink;
  CHECK(eventually([&] {
    sink = udp::make_sink({.address = "udp://10.77.0.2:5001"}, {"dm", 4});
    return sink->alarm().empty();
  }));

  run_ip("neighbour delete 10.77.0.2 dev near");
  for (std::uint32_t frame = 1; frame <= 20; ++frame) CHECK(sink->send(frame, command));
  sink->start();
  CHECK(eventually([&] { return !sink->alarm().empty(); }));
  CHECK_FALSE(sink->send(21, command));

  run_ip(resolve);
  CHECK(eventually([&] { return sink->send(22, command); }));
  std::optional<std::uint32_t> first;
  CHECK(eventually([&] { return (first = next_command_on(tap)).has_value(); }));
  CHECK(first.value_or(0) == 22);
}

TEST_SUITE_BEGIN("host_watch");

TEST_CASE("commands that Linux queued before the host's absence was noticed never arrive") {
  std::jthread([] {  // Only this thread, and what it starts, enters the namespace.
    if (unshare(CLONE_NEWNET) != 0) return skip("this user can make no network namespace for a thread");
    check_that_queued_commands_never_arrive();
  })
      .join();
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
