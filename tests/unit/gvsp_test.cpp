#include "drivers/gige/gvsp.hpp"

#include <algorithm>
#include <future>

#include "drivers/datagram/frame_assembler.hpp"
#include "drivers/datagram/socket.hpp"
#include "drivers/gige/gvcp.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "tests/support/packets.hpp"
#include "tests/support/peek.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using net::Fault;

/// Of 10 × 10 pixels.
struct Stream {
  explicit Stream(PixelType type = PixelType::u16,
                  std::shared_ptr<gige::CameraGroup> cameras = std::make_shared<gige::CameraGroup>(),
                  std::uint32_t frame_offset = 0, bool is_big_endian = false)
      : system(make_system({grid_sensor(2, 5, 0, type)}, {1})),
        group(std::move(cameras)),
        assembler(ring.ring(), 1000, decoder(frame_offset, is_big_endian)) {}

  std::unique_ptr<gige::Gvsp> decoder(std::uint32_t frame_offset, bool is_big_endian) {
    system.sensors[0].frame_offset = frame_offset;
    return std::make_unique<gige::Gvsp>(system.sensors[0], group, is_big_endian);
  }
  std::vector<Datagram> next(std::uint64_t block, const GvspImage& image = {10, 10}, std::size_t stride = 36) {
    frame = random_frames(system, random)[0];
    return gvsp_packets_of(frame, block, stride, image);
  }
  Fault take(const Datagram& packet) { return assembler.take(packet, {.time_ns = time_ns}); }
  void take_all(const std::vector<Datagram>& packets) {
    for (const Datagram& packet : packets) take(packet);
  }
  [[nodiscard]] bool has(std::uint32_t number) const {
    return rows_in(ring, number) == 10 && std::equal(frame.begin(), frame.end(), ring.ring().pixels(number));
  }

  Random random{1};
  System system;
  std::shared_ptr<gige::CameraGroup> group;
  std::int64_t time_ns = 0;
  Frame frame;
  LocalSource ring{system.sensors[0], 1000};
  net::FrameAssembler assembler;
};

/// Of one loop at 1 kHz.
struct TwoStreams {
  explicit TwoStreams(std::uint32_t frame_offset = 0, double max_skew = System{}.max_skew)
      : first(PixelType::u16, std::make_shared<gige::CameraGroup>(SkewLimit::of(1000, max_skew))),
        second(PixelType::u16, first.group, frame_offset) {}

  /// Returns the loop's number for the frame, unless it is ignored.
  static std::optional<std::uint32_t> send(Stream& stream, std::uint32_t count, std::int64_t time_us) {
    stream.time_ns = ns_per_s + time_us * ns_per_us;
    stream.take_all(stream.next((count - 1) % 65535 + 1));
    const std::uint32_t number = stream.assembler.writer().current().number;
    return stream.has(number) ? std::optional(number - stream.system.sensors[0].frame_offset) : std::nullopt;
  }

  /// Exposures from both cameras, whose counts go on. A character for each: "=" if it got one number, and else "x".
  std::string expose(std::uint32_t exposures) {
    std::string log;
    for (; exposures > 0; --exposures, time_us += 1000) {
      std::optional<std::uint32_t> second_number;
      if (second_lead_us > 0) second_number = send(second, ++counts[1], time_us - second_lead_us);
      const std::optional<std::uint32_t> number = send(first, ++counts[0], time_us);
      if (second_lead_us <= 0) second_number = send(second, ++counts[1], time_us - second_lead_us);
      log += number && number == second_number ? '=' : 'x';
    }
    return log;
  }
  void expose_only(std::size_t camera, std::uint32_t exposures) {
    for (; exposures > 0; --exposures, time_us += 1000)
      send(camera == 0 ? first : second, ++counts.at(camera), time_us);
  }

  Stream first;
  Stream second;
  std::array<std::uint32_t, 2> counts{};
  std::int64_t time_us = 0;
  std::int64_t second_lead_us = 0;
};

TEST_SUITE_BEGIN("gvsp");

TEST_CASE("every unpacked mono format, with standard and extended headers") {
  for (const std::uint32_t format : {0x0108'0001U, 0x0110'0003U, 0x0110'0005U, 0x0110'0025U, 0x0110'0007U}) {
    for (const bool is_extended : {false, true}) {
      Stream stream(format == 0x0108'0001 ? PixelType::u8 : PixelType::u16);
      stream.take_all(stream.next(is_extended ? 0x5'0001'0007 : 7, {10, 10, format, is_extended}));
      CHECK(stream.has(is_extended ? 0x1'0007 : 7));
    }
  }
}

TEST_CASE_FIXTURE(Stream, "a 16-bit block id wraps to 1 without a gap in the numbers, and an old packet stays old") {
  std::vector<Datagram> old;
  for (std::uint32_t number = 65530; number<2 * 65535 + 5; number += number> 65540 && number < 131000 ? 100 : 1) {
    const auto packets = next((number - 1) % 65535 + 1);
    take_all(packets);
    if (!old.empty()) CHECK(take(old[1]) == Fault::stale);
    REQUIRE(has(number));
    old = packets;
  }
  CHECK(ring.ring().header().restarts == 0);
}

TEST_CASE_FIXTURE(Stream, "a camera that joins after the wrap, or returns after one, has the other's numbers") {
  Stream late(PixelType::u16, group);
  for (std::uint32_t number = 65500; number < 150'000;
       number += number % 70'000 < 65600 && number > 65600 ? 100U : 1U) {
    const std::uint32_t block = (number - 1) % 65535 + 1;
    take_all(next(block));
    if (number < 65540 || (number > 65550 && number < 136'000) || number > 136'010) continue;
    late.take_all(late.next(block));
    if (number < 65550 || number > 136'002) CHECK(late.has(number));
  }
}

TEST_CASE("cameras that were started in turn give an exposure one number, whatever their frame_offset") {
  for (const std::uint32_t head_start : {2U, 3U, 500U}) {
    for (const std::int64_t lead_us : {-400, 0, 400}) {
      for (const std::uint32_t frame_offset : {0U, 1U, -3U, 1000U}) {
        TwoStreams streams(frame_offset);
        streams.second_lead_us = lead_us;
        streams.counts[0] = 65530;
        streams.expose_only(0, head_start);
        CHECK(streams.expose(20) == std::string(20, '='));
        CHECK(streams.first.has(streams.counts[0]));
      }
    }
  }
}

TEST_CASE("either camera may restart its count, and the other keeps its numbers") {
  for (const std::int64_t lead_us : {-100, 100}) {
    TwoStreams streams;
    streams.second_lead_us = lead_us;
    streams.expose(50);
    for (const std::size_t camera : {1U, 0U, 0U, 1U}) {
      streams.expose_only(1 - camera, 300);
      streams.counts.at(camera) = 0;
      CHECK(streams.expose(30) == std::string(30, '='));
    }
    CHECK(streams.first.has(50 + 4 * 330));
  }
}

TEST_CASE("a camera that misses triggers is moved up after four frames") {
  for (const std::int64_t lead_us : {-100, 100}) {
    TwoStreams streams;
    streams.second_lead_us = lead_us;
    streams.expose(5);
    for (const std::uint32_t missed : {1U, 2U, 40U}) {
      for (const std::size_t camera : {0U, 1U}) {
        streams.expose_only(1 - camera, missed);
        CHECK(streams.expose(10) == "xxxx======");
      }
    }
    CHECK(streams.first.group->exposures.corrections(1) == 3);
  }
}

TEST_CASE("a camera is numbered by when its frames came, not by when they are read") {
  TwoStreams streams;
  streams.expose_only(0, 20);
  for (std::uint32_t id = 1; id <= 15; ++id)
    CHECK(TwoStreams::send(streams.second, id, (id + 4) * 1000L + 30) == id + 5);
}

TEST_CASE("cameras that count alike keep their numbers through delays, and without any pace") {
  TwoStreams streams;
  std::int64_t delayed_until_us = 0;
  for (std::uint32_t id = 1; id < 100; ++id) {
    if (id % 30 == 0) delayed_until_us = id * 1000L + 9500;
    CHECK(TwoStreams::send(streams.first, id, id * 1000L) == id);
    CHECK(TwoStreams::send(streams.second, id, std::max(id * 1000L, delayed_until_us += 20)) == id);
  }
  TwoStreams by_hand;
  for (std::uint32_t id = 1; id < 30; ++id) {
    CHECK(TwoStreams::send(by_hand.first, id, id * 2000L) == id);
    CHECK(TwoStreams::send(by_hand.second, id, id * 2000L + 1900) == id);
  }
}

TEST_CASE("a stray payload renumbers nothing, and without a limit to the skew the ids stand") {
  TwoStreams streams;
  streams.expose(5);
  CHECK(streams.second.take(streams.second.next(9000)[1]) == Fault::stale);
  CHECK(streams.expose(5) == "=====");
  TwoStreams unlimited(0, 0);
  unlimited.expose_only(0, 3);
  unlimited.expose(10);
  CHECK(unlimited.second.has(10));
}

TEST_CASE("big-endian pixels are swapped once, in any order of packets of any size, with duplicates") {
  for (const std::size_t stride : {36U, 37U}) {
    Stream stream(PixelType::u16, std::make_shared<gige::CameraGroup>(), 0, true);
    for (std::uint32_t block = 1; block < 20; ++block) {
      std::vector<Datagram> packets = stream.next(block, {10, 10}, stride);
      for (std::size_t i = 0; i < stream.frame.size(); i += 2) std::swap(stream.frame[i], stream.frame[i + 1]);
      if (block > 1) std::shuffle(packets.begin(), packets.end(), stream.random);
      for (const Datagram& packet : packets) {
        CHECK(stream.take(packet) == Fault::none);
        CHECK(stream.take(packet) == Fault::duplicate);
      }
      CHECK(stream.has(block));
    }
  }
}

TEST_CASE_FIXTURE(Stream, "a stream joined at any packet loses only that frame") {
  for (std::ptrdiff_t first = 2; first < 8; ++first) {
    Stream stream;
    const auto packets = stream.next(3);
    stream.take_all({packets.begin() + first, packets.end()});
    CHECK(rows_in(stream.ring, 3) <= 0);
    stream.take_all(stream.next(4));
    CHECK(stream.has(4));
    CHECK(stream.assembler.missing_packets(true) == 0);
  }
}

TEST_CASE_FIXTURE(Stream, "any order, a padded last packet, a lost leader and a new packet size") {
  take_all(next(1));
  for (std::uint32_t block = 2; block < 50; ++block) {
    auto packets = next(block);
    packets[6].resize(packets[1].size());
    packets.erase(packets.begin());
    std::shuffle(packets.begin(), packets.end(), random);
    take_all(packets);
    CHECK(has(block));
  }
  CHECK(assembler.missing_packets(true) == 48);
  take_all(next(50, {10, 10}, 120));
  CHECK(has(50));
}

TEST_CASE_FIXTURE(Stream, "a bad packet is counted by its cause, and disturbs no frame") {
  const auto other = next(5);
  const auto packets = next(5);
  const auto changed = [&](std::size_t offset, std::size_t size, std::size_t value, std::size_t bytes = 44) {
    Datagram packet = other[3];
    put(packet, offset, size, value);
    packet.resize(bytes);
    return take(packet);
  };
  take_all({packets[0], packets[1]});
  CHECK(changed(0, 0, 0, 7) == Fault::truncated);
  CHECK(changed(4, 1, 0x83, 19) == Fault::truncated);
  CHECK(changed(0, 0, 0, 43) == Fault::length);
  CHECK(changed(0, 0, 0, 45) == Fault::length);
  CHECK(changed(0, 2, 0x800c) == Fault::status);
  CHECK(changed(4, 1, 7) == Fault::version);
  CHECK(changed(2, 2, 0) == Fault::version);
  CHECK(changed(5, 3, 7) == Fault::frame_size);
  CHECK(changed(5, 3, 0xff'ffff) == Fault::frame_size);
  CHECK(changed(2, 2, 4) == Fault::stale);
  CHECK(changed(2, 2, 30000) == Fault::stale);
  CHECK(take(packets[1]) == Fault::duplicate);
  take_all(packets);
  CHECK(has(5));
}

TEST_CASE_FIXTURE(Stream, "a second exposure under the same number never completes the first") {
  const auto first = next(5);
  take_all({first.begin(), first.begin() + 3});
  take_all(next(5));
  CHECK(rows_in(ring, 5) == 3);
}

TEST_CASE("a camera with as many bytes in another shape or format gives no frame, and is named") {
  for (const GvspImage& image : {GvspImage{20, 5}, {10, 10, 0x0110'0008}}) {
    Stream stream;
    stream.take_all(stream.next(1, image));
    CHECK(rows_in(stream.ring, 1) == -1);
    check_mentions(stream.assembler.diagnosis(),
                   {image.width == 20 ? "20 × 5 Mono16" : "another format", "10 × 10 u16"});
    stream.take_all(stream.next(2));
    CHECK(stream.has(2));
  }
}

TEST_CASE("a camera that loses a question is asked again [real time]") {
  const net::Address address(net::reserve_loopback_address());
  const FileDescriptor camera = net::open_socket(address);
  net::bind_to(camera, address);
  auto port = std::async(std::launch::async, [&] { return gige::ask_stream_port(address, 400); });
  std::array<std::uint8_t, 12> packet{};
  sockaddr asker{};
  socklen_t size = sizeof asker;
  for (int question = 0; question < 2; ++question) {
    REQUIRE(eventually(
        [&] { return recvfrom(camera.get(), packet.data(), packet.size(), MSG_DONTWAIT, &asker, &size) > 0; }));
  }
  packet = {0, 0, 0, 0x81, 0, 4, 0, 1, 0, 0, 0x12, 0x34};
  sendto(camera.get(), packet.data(), packet.size(), 0, &asker, size);
  CHECK(port.get() == 0x1234);
  CHECK(!gige::ask_stream_port(address, 1));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
