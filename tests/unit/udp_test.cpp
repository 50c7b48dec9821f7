#include "drivers/udp/udp.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/clock.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/manual_clock.hpp"
#include "tests/support/packets.hpp"
#include "tests/support/peek.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// A source on loopback, with a frame of `side` rows of 2·`side` bytes.
struct Bench {
  explicit Bench(std::uint32_t side = 10, std::optional<std::uint32_t> topic = {}, const std::string& sender = {})
      : system(make_system({grid_sensor(1, side)}, {1})),
        source(udp::make_source({.address = address, .udp = {topic, {}, sender}}, system.sensors[0], 1000, clock)) {
    source->start();
    net::connect_to(socket, net::Address(address));
  }

  [[nodiscard]] std::map<std::string, std::uint64_t> counts() const {
    const Counters counters = source->counters();
    return {counters.begin(), counters.end()};
  }
  /// Another sender, on a loopback address.
  [[nodiscard]] FileDescriptor open(std::uint32_t host = INADDR_LOOPBACK) const {
    FileDescriptor other = net::open_socket(net::Address(address));
    net::bind_to(other, net::Address::ipv4(host, 0));
    net::connect_to(other, net::Address(address));
    return other;
  }
  void send(const Datagram& packet) { send(socket, packet); }
  void send(const FileDescriptor& from, const Datagram& packet) {
    REQUIRE(::send(from.get(), packet.data(), packet.size(), 0) == static_cast<ssize_t>(packet.size()));
    ++sent;
  }
  void drain() const {
    REQUIRE(eventually([&] {
      source->poll();
      std::uint64_t seen = 0;
      for (const auto& [name, count] : counts()) seen += name == "lost_on_wire" ? 0 : count;
      return seen == sent;
    }));
  }
  void deliver(const std::vector<Datagram>& packets) {
    for (const Datagram& packet : packets) send(packet);
    drain();
  }
  /// Sends a new picture in four packets, and says whether an engine would get it.
  bool is_taken(const FileDescriptor& from, std::uint32_t number) {
    frame = random_frames(system, random)[0];
    for (const Datagram& packet : packets_of(frame, number, frame.size() / 4)) send(from, packet);
    drain();
    return has(number);
  }
  [[nodiscard]] bool has(std::uint32_t number) const {
    return std::cmp_equal(rows_in(*source, number), system.sensors[0].height) && pixels_in(*source, number) == frame;
  }
  /// How many of these frames are taken, at one in each `period_ns`.
  int count_taken(const FileDescriptor& from, std::uint32_t first, int count, std::int64_t period_ns = ns_per_ms) {
    int taken = 0;
    for (; count > 0; --count, clock.jump(period_ns)) taken += is_taken(from, first++) ? 1 : 0;
    return taken;
  }

  ManualClock clock;
  Random random{1};
  std::string address = fresh_address("udp");
  System system;
  Frame frame = random_frames(system, random)[0];
  std::unique_ptr<Source> source;
  FileDescriptor socket = net::open_socket(net::Address(address));
  std::uint64_t sent = 0;
};

TEST_SUITE_BEGIN("udp");

TEST_CASE("a frame is whole in any packet size and order, with or without checksum bytes") {
  Bench bench;
  std::uint32_t number = UINT32_MAX - 2;
  for (const std::size_t stride : {200U, 199U, 100U, 33U, 7U, 1U}) {
    const Frame frame = random_frames(bench.system, bench.random)[0];
    auto packets = packets_of(frame, ++number, stride);
    std::shuffle(packets.begin(), packets.end() - 1, bench.random);
    std::reverse(packets.begin(), packets.end());  // The short one first.
    packets[0].resize(packets[0].size() + 2);
    bench.deliver(packets);
    CHECK(rows_in(*bench.source, number) == 10);
    CHECK(pixels_in(*bench.source, number) == frame);
  }
}

TEST_CASE("progress stops at the first gap") {
  Bench bench;
  const auto packets = packets_of(bench.frame, 5, 45);
  bench.deliver({packets[0], packets[2], packets[2], packets[4]});
  CHECK(rows_in(*bench.source, 5) == 2);
  bench.deliver({packets[1]});
  CHECK(rows_in(*bench.source, 5) == 6);
  CHECK(bench.counts()["duplicate"] == 1);
}

TEST_CASE("a bad packet is counted by its cause, and disturbs no frame") {
  Bench bench(10, 77);
  const auto packets = packets_of(bench.frame, 5, 50);
  const Frame other(200, std::byte{0xee});
  const auto changed = [&](std::size_t offset, std::size_t size, std::size_t value) {
    Datagram packet = packets_of(other, 6, 50)[1];
    put(packet, offset, size, value);
    return packet;
  };
  bench.deliver({packets[0], Datagram(), Datagram(31), changed(10, 2, 2), changed(28, 2, 51), changed(0, 4, 78),
                 changed(24, 2, 0), changed(24, 2, 5), changed(26, 2, 5), packets_of(Frame(199), 6, 50)[3],
                 packets_of(other, 5, 51)[1], changed(12, 4, 4), changed(12, 4, 9'000'000), packets[1], packets[2],
                 packets[3]});
  CHECK(pixels_in(*bench.source, 5) == bench.frame);
  CHECK(rows_in(*bench.source, 5) == 10);
  CHECK(bench.counts() == std::map<std::string, std::uint64_t>{{"packets", 4},
                                                               {"too_short", 2},
                                                               {"wrong_version", 1},
                                                               {"wrong_length", 1},
                                                               {"wrong_topic", 1},
                                                               {"wrong_frame_size", 4},
                                                               {"inconsistent", 1},
                                                               {"duplicate", 0},
                                                               {"stale_or_far_off", 2},
                                                               {"wrong_sender", 0},
                                                               {"camera_error", 0},
                                                               {"lost_on_wire", 0},
                                                               {"socket_overflow", 0}});
}

TEST_CASE("in any batch of lost, doubled, shuffled and foreign packets, each published row is of its own exposure") {
  Bench bench(20);
  std::vector<Frame> frames;
  std::vector<bool> is_whole;
  for (std::uint32_t number = 0; number < 600; ++number) {
    auto packets = packets_of(frames.emplace_back(random_frames(bench.system, bench.random)[0]), number,
                              number % 50 < 25 ? 19 : 170);
    const auto any = [&] {
      return packets.begin() + pick(bench.random, 0, static_cast<std::uint32_t>(packets.size() - 1));
    };
    is_whole.push_back(number % 3 != 1);
    if (!is_whole.back()) packets.erase(any());
    if (number % 4 == 0) std::iter_swap(any(), any());
    if (number % 5 == 0) packets.insert(any(), Datagram(*any()));
    if (number % 7 == 0) packets.insert(any(), Datagram(pick(bench.random, 0, 2000), std::byte{0xee}));
    if (number % 11 == 10) packets.insert(any() + 1, packets_of(frames[number - 8], number - 8, 19)[1]);
    for (const Datagram& packet : packets) {
      bench.send(packet);
      if (pick(bench.random, 0, 30) == 0) bench.drain();
    }
    if (number % 2 == 0) continue;
    bench.drain();
    for (const std::uint32_t recent : {number - 1, number}) {
      const auto bytes = static_cast<std::ptrdiff_t>(rows_in(*bench.source, recent)) * 40;
      CHECK((bytes == 800) == is_whole[recent]);
      CHECK(std::equal(frames[recent].begin(), frames[recent].begin() + bytes, bench.source->ring().pixels(recent)));
    }
  }
  CHECK(bench.counts()["lost_on_wire"] == 200);
}

TEST_CASE("a stray packet does not stall the stream, however far off it is; but a real jump loses nothing") {
  Bench bench;
  std::uint32_t number = 10;
  for (const std::uint32_t ahead : {3U, 10U, 100U, 128U, 129U, 1000U, 400'000'000U, 4'000'000'000U}) {
    auto packets = packets_of(bench.frame, ++number, 50);
    packets.insert(packets.begin() + 2, 2, packets_of(Frame(200), number + ahead, 50)[3]);
    bench.deliver(packets);
    CHECK(rows_in(*bench.source, number) == 10);
    CHECK(pixels_in(*bench.source, number) == bench.frame);
  }
  bench.deliver(packets_of(bench.frame, number += 100, 50));
  CHECK(rows_in(*bench.source, number) == 10);
  CHECK(bench.counts()["stale_or_far_off"] == 16);
  CHECK(bench.source->ring().header().restarts == 0);
}

TEST_CASE("another sender's packet never completes a frame") {
  Bench bench;
  for (const std::size_t field : {0U, 4U}) {
    const auto number = static_cast<std::uint32_t>(field / 4);
    Datagram foreign = packets_of(Frame(200), number, 50)[3];
    put(foreign, field, 2, 99);
    bench.send(foreign);
    bench.deliver(packets_of(bench.frame, number, 50));
    CHECK(rows_in(*bench.source, number) == 0);
  }
}

std::string name_of(const FileDescriptor& sender) {
  return net::local_address(sender).numeric();
}

TEST_CASE("a second sender is refused, counted and named, whatever its numbers") {
  for (const std::uint32_t ahead : {0U, 1U, 5U, 50U, 5000U, UINT32_MAX - 4}) {
    CAPTURE(ahead);
    Bench bench;
    const FileDescriptor second = bench.open();
    CHECK(bench.count_taken(bench.socket, 98, 2) == 2);
    for (std::uint32_t number = 100; number < 120; ++number) {
      CHECK_FALSE(bench.is_taken(second, number + ahead));
      CHECK(bench.is_taken(bench.socket, number));
      CHECK_FALSE(bench.source->has_ignored(number));
    }
    CHECK(bench.counts()["wrong_sender"] == 80);
    CHECK(bench.counts()["lost_on_wire"] == 0);
    check_mentions(bench.source->alarm(), {"second sender, " + name_of(second), "from " + name_of(bench.socket)});
    bench.clock.jump(2 * ns_per_s);
    CHECK(bench.source->alarm().empty());
  }
}

TEST_CASE("of two senders that start together with the same numbers, the first is kept") {
  Bench bench;
  const FileDescriptor second = bench.open();
  CHECK(bench.is_taken(bench.socket, 0));
  CHECK_FALSE(bench.is_taken(second, 0));
  for (std::uint32_t number = 1; number < 30; ++number) {
    CHECK_FALSE(bench.is_taken(second, number));
    CHECK(bench.is_taken(bench.socket, number));
  }
  check_mentions(bench.source->alarm(), {"second sender, " + name_of(second)});
}

TEST_CASE("a stray frame is refused even in a long pause, and with the very next number") {
  Bench bench;
  std::uint32_t number = 10;
  for (const std::uint32_t ahead : {0U, 1U, 100U}) {
    CHECK(bench.count_taken(bench.socket, number, 3) == 3);
    bench.clock.jump(3600 * ns_per_s);
    CHECK_FALSE(bench.is_taken(bench.open(INADDR_LOOPBACK + ahead), (number += 3) + ahead));
  }
  CHECK(bench.is_taken(bench.socket, number));
  CHECK(bench.counts()["lost_on_wire"] == 0);
}

TEST_CASE("a second sender does not slip in during a hiccup, but follows a camera that has ended") {
  Bench bench;
  const FileDescriptor second = bench.open();
  CHECK(bench.count_taken(bench.socket, 10, 3) == 3);
  CHECK(bench.count_taken(second, 500, 40, 10 * ns_per_ms) == 0);
  CHECK(bench.is_taken(bench.socket, 13));
  CHECK(bench.count_taken(second, 540, 25, 100 * ns_per_ms) == 0);  // It is known by now, and so waits longer.
  CHECK(bench.count_taken(bench.socket, 14, 3) == 3);
  CHECK(bench.count_taken(second, 565, 3, 60 * ns_per_s) == 0);  // Both have stalled.
  CHECK(bench.count_taken(bench.socket, 17, 3) == 3);
  bench.socket = {};
  CHECK(bench.count_taken(second, 568, 40, 100 * ns_per_ms) == 10);
  CHECK(bench.source->alarm().empty());
}

TEST_CASE("a slow camera's time between frames is no silence") {
  Bench bench;
  CHECK(bench.count_taken(bench.socket, 10, 3, 2 * ns_per_s) == 3);
  CHECK(bench.count_taken(bench.open(), 500, 20, 100 * ns_per_ms) == 0);
  CHECK(bench.is_taken(bench.socket, 13));
}

TEST_CASE("a camera whose packets overflow may have taken is not silent") {
  Bench bench(200);
  const FileDescriptor second = bench.open();
  CHECK(bench.count_taken(bench.socket, 10, 3) == 3);
  while (bench.counts()["socket_overflow"] < 10) bench.send(second, Datagram(60'000));
  bench.drain();
  bench.clock.jump(60 * ns_per_s);
  CHECK(bench.count_taken(second, 500, 5) == 0);
}

TEST_CASE("a stall of the controller is no silence of the camera [real time]") {
  Bench bench;
  bench.source.reset();
  bench.source = udp::make_source({.address = bench.address}, bench.system.sensors[0], 1000);
  bench.source->start();
  nap_ns(100 * ns_per_ms);  // The kernel turns its stamping on.
  const FileDescriptor second = bench.open();
  CHECK(bench.count_taken(bench.socket, 10, 3) == 3);
  for (std::uint32_t number = 500; number < 505; ++number) bench.send(second, packets_of(bench.frame, number, 200)[0]);
  nap_ns(700 * ns_per_ms);
  CHECK(bench.is_taken(bench.socket, 13));
  CHECK(bench.counts()["wrong_sender"] == 5);
}

TEST_CASE("a camera that restarts on a new port loses two frames, and raises no alarm") {
  for (const bool is_closed : {true, false}) {
    CAPTURE(is_closed);
    Bench bench;
    const FileDescriptor restarted = bench.open();
    CHECK(bench.count_taken(bench.socket, 5000, 3) == 3);
    if (is_closed) bench.socket = {};
    if (!is_closed) bench.clock.jump(500 * ns_per_ms);
    for (std::uint32_t number = 0; number < 5; ++number) {
      CHECK(bench.is_taken(restarted, number) == (number >= 2));
      CHECK(bench.source->has_ignored(number) == (number < 2));  // A lock-step simulator waits to hear that.
      CHECK(bench.source->alarm().empty());
    }
    CHECK(bench.source->ring().header().restarts == 1);
  }
}

TEST_CASE("a restarted camera comes before a second sender, and loses nothing if its numbers go on") {
  Bench bench;
  const FileDescriptor second = bench.open();
  const FileDescriptor restarted = bench.open();
  CHECK(bench.count_taken(bench.socket, 10, 3) == 3);
  CHECK(bench.count_taken(second, 500, 3) == 0);
  CHECK(bench.is_taken(bench.socket, 13));
  bench.socket = {};
  CHECK(bench.count_taken(second, 503, 10) == 0);
  CHECK(bench.count_taken(restarted, 14, 5) == 5);
}

TEST_CASE("a camera may use a new socket for each frame, and is still kept apart from a second sender") {
  Bench bench;
  const FileDescriptor second = bench.open();
  const auto is_taken = [&](std::uint32_t number) { return bench.is_taken(bench.open(), number); };
  for (std::uint32_t number = 0; number < 40; ++number) CHECK(is_taken(number));
  CHECK(bench.source->alarm().empty());
  CHECK(bench.count_taken(second, 45, 5) == 0);
  for (std::uint32_t number = 40; number < 60; ++number) {
    CHECK(is_taken(number));
    CHECK_FALSE(bench.is_taken(second, 50 + (number - 40) / 4));  // The camera passes its numbers.
  }
  check_mentions(bench.source->alarm(), {"second sender, " + name_of(second)});
  for (const std::uint32_t first : {90U, 7000U}) {  // A gap, and a restart.
    for (std::uint32_t number = first; number < first + 5; ++number) CHECK(is_taken(number) == (number >= first + 2));
  }
}

TEST_CASE("a camera may send the parts of a frame from several ports") {
  Bench bench;
  const std::array ports{bench.open(), bench.open(), bench.open(), bench.open()};
  const auto is_taken = [&](std::uint32_t number) {
    bench.frame = random_frames(bench.system, bench.random)[0];
    const auto packets = packets_of(bench.frame, number, 50);
    for (std::size_t i = 0; i < 4; ++i) bench.send(ports.at((i + number) % 4), packets[(i + number) % 4]);
    bench.drain();
    return bench.has(number);
  };
  for (std::uint32_t number = 0; number < 40; ++number) CHECK(is_taken(number));
  CHECK(bench.counts()["packets"] == 160);
  for (const std::uint32_t first : {90U, 7001U, 2U}) {
    for (std::uint32_t number = first; number < first + 20; ++number) CHECK((is_taken(number) || number < first + 3));
  }
  CHECK(bench.source->alarm().empty());
}

TEST_CASE("another topic on the same port is no second sender") {
  Bench bench(10, 77);
  const FileDescriptor other = bench.open();
  for (std::uint32_t number = 0; number < 10; ++number) {
    Datagram packet = packets_of(bench.frame, number, 200)[0];
    put(packet, 0, 4, 78);
    bench.send(other, packet);
    CHECK(bench.is_taken(bench.socket, number));
  }
  CHECK(bench.counts()["wrong_topic"] == 10);
  CHECK(bench.source->alarm().empty());
}

TEST_CASE("\"sender\" names the only host, or lets any send") {
  Bench named(10, {}, "127.0.0.2");
  CHECK(named.count_taken(named.socket, 0, 10, 60 * ns_per_s) == 0);
  check_mentions(named.source->alarm(), {name_of(named.socket), "the camera is 127.0.0.2"});
  CHECK(named.count_taken(named.open(INADDR_LOOPBACK + 1), 500, 3) == 3);

  Bench any(10, {}, "any");
  CHECK(any.count_taken(any.socket, 0, 5) == 5);
  CHECK(any.count_taken(any.open(INADDR_LOOPBACK + 1), 10, 5) == 5);
  CHECK(any.source->alarm().empty());

  check_mentions(input_error_of([] { const Bench bad(10, {}, "::1"); }), {"\"sender\"", "::1", "IPv4", "\"any\""});
}

TEST_CASE("an alarm stands while packets keep being ignored, but not for a restart") {
  Bench bench;
  CHECK(bench.count_taken(bench.socket, 5000, 3) == 3);
  CHECK(bench.count_taken(bench.socket, 100, 3) == 1);
  CHECK(bench.source->alarm().empty());
  for (std::uint32_t number = 103; number < 113; ++number) {
    CHECK(bench.is_taken(bench.socket, number));
    CHECK_FALSE(bench.is_taken(bench.socket, number + 9000));
  }
  check_mentions(bench.source->alarm(), {"stale or far off"});
  bench.clock.jump(2 * ns_per_s);
  CHECK(bench.source->alarm().empty());
}

TEST_CASE("arrival is when the kernel got the packet, not when it was read [real time]") {
  Bench bench;
  // The kernel turns its stamping on a moment after the first socket asks for it.
  std::uint32_t number = 0;
  CHECK(eventually([&] {
    const std::int64_t before_ns = now_ns();
    bench.send(packets_of(bench.frame, ++number, 200)[0]);
    nap_ns(20 * ns_per_ms);
    const std::int64_t read_ns = now_ns();
    bench.drain();
    const auto stamp_ns = static_cast<std::int64_t>(bench.source->ring().slot(number).last_pixel_ns);
    return stamp_ns > before_ns - ns_per_ms && stamp_ns < read_ns - 10 * ns_per_ms;
  }));
}

TEST_CASE("socket overflow is marked as the controller's fault") {
  Bench bench(200);
  std::uint32_t number = 0;
  while (bench.counts()["socket_overflow"] < 10) {
    for (const Datagram& packet : packets_of(bench.frame, ++number, 8000)) bench.send(packet);
  }
  bench.drain();
  bench.deliver(packets_of(bench.frame, ++number, 8000));
  CHECK(Progress::unpack(bench.source->ring().header().overrun).number == number);
  CHECK(bench.counts()["lost_on_wire"] == 0);
  check_mentions(bench.source->take_notices().back(), {"socket buffer", "overflowed"});
  bench.deliver(packets_of(bench.frame, number + 2, 8000));
  CHECK(bench.counts()["lost_on_wire"] == 10);
  CHECK(Progress::unpack(bench.source->ring().header().overrun).number == number);
}

TEST_CASE("frames that overflow took from the end of a stream are counted too") {
  Bench bench(200);
  std::uint32_t number = 0;
  while (bench.counts()["socket_overflow"] < 35) {
    for (const Datagram& packet : packets_of(bench.frame, ++number, 8000)) bench.send(packet);
  }
  bench.drain();
  CHECK(rows_in(*bench.source, number) != 0);  // More packets might still tell of the loss.
  bench.clock.jump(3600 * ns_per_s);
  CHECK(eventually([&] {
    bench.source->poll();
    return rows_in(*bench.source, number) == 0;
  }));
  CHECK(Progress::unpack(bench.source->ring().header().overrun).number == number);
  bench.deliver(packets_of(bench.frame, number + 1, 8000));
  CHECK(rows_in(*bench.source, number + 1) == 200);
}

TEST_CASE("a command goes out in the documented format, in packets that fit the path") {
  const std::string address = fresh_address("udp");
  const Mirror mirror{"dm", 20'000};
  std::vector<float> command(mirror.actuators);
  for (std::size_t a = 0; a < command.size(); ++a) command[a] = static_cast<float>(a);
  const auto sink = udp::make_sink({.address = address, .udp = {77}}, mirror);
  CHECK(sink->send(1, command));  // Nobody listens yet, and that must not cost the next command.

  const FileDescriptor socket = net::open_socket(net::Address(address));
  net::bind_to(socket, net::Address(address));
  CHECK(sink->send(0x01020304, command));
  const std::size_t stride = (net::route_to(net::Address(address)).datagram_bytes - 32) / 4 * 4;
  for (const Datagram& expected : packets_of(std::as_bytes(std::span(command)), 0x01020304, stride)) {
    Datagram found(net::max_datagram_bytes);
    ssize_t size = 0;
    REQUIRE(eventually([&] { return (size = recv(socket.get(), found.data(), found.size(), MSG_DONTWAIT)) > 0; }));
    found.resize(static_cast<std::size_t>(size));
    std::fill_n(found.begin() + 16, 8, std::byte{0});  // The time.
    CHECK(found == expected);
  }
}

TEST_CASE("the simulated camera waits for a listener, and sends no packet twice") {
  Bench bench(100);
  bench.source.reset();
  const auto camera = udp::make_camera({.address = bench.address}, bench.system.sensors[0]);
  CHECK(eventually([&] { return !udp::make_camera({.address = bench.address}, bench.system.sensors[0])->connect(); }));
  bench.source = udp::make_source({.address = bench.address}, bench.system.sensors[0], 1000);
  bench.source->start();
  CHECK(camera->connect());
  camera->begin(0, bench.frame);
  camera->advance(bench.frame.size());
  bench.sent = 3;
  bench.drain();
  CHECK(bench.counts()["packets"] == 3);
  CHECK(pixels_in(*bench.source, 0) == bench.frame);
}

TEST_CASE("a bad or taken address is named") {
  const Bench bench;
  const auto refusal = [&](const std::string& address) {
    return input_error_of([&] { udp::make_source({.address = address}, bench.system.sensors[0], 1000)->start(); });
  };
  for (const char* address : {"127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:5x", ":5000"}) {
    check_mentions(refusal(address), {address, "port from 1 to 65535"});
  }
  check_mentions(refusal(bench.address), {bench.address, "in use"});
  CHECK(net::Address("127.1:05000").numeric() == net::Address("127.0.0.1:5000").numeric());
  CHECK(net::Address(bench.address).interface() == "lo");
}

TEST_CASE("a reserved port is free, is given once, and is none that the system hands out") {
  std::set<std::uint16_t> ports;
  for (int i = 0; i < 400; ++i) {  // Among so many, chance would give one twice.
    const net::Address address(net::reserve_loopback_address());
    net::bind_to(net::open_socket(address), address);
    CHECK(ports.insert(address.port()).second);
  }
  CHECK(*ports.rbegin() < 32768);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
