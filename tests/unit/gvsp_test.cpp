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
  explicit Stream(PixelType type = PixelType::u16, const Stream* other = nullptr)
      : system(make_system({grid_sensor(2, 5, 0, type)}, {1})),
        blocks(other != nullptr ? other->blocks : std::make_shared<gige::BlockCount>()) {}

  std::vector<Datagram> next(std::uint64_t block, const GvspImage& image = {10, 10}, std::size_t stride = 36) {
    frame = random_frames(system, random)[0];
    return gvsp_packets_of(frame, block, stride, image);
  }
  Fault take(const Datagram& packet) { return assembler.take(packet, {}); }
  void take_all(const std::vector<Datagram>& packets) {
    for (const Datagram& packet : packets) take(packet);
  }
  [[nodiscard]] bool has(std::uint32_t number) const {
    return rows_in(ring, number) == 10 && pixels_in(ring, number) == frame;
  }

  Random random{1};
  System system;
  std::shared_ptr<gige::BlockCount> blocks;
  Frame frame;
  LocalSource ring{system.sensors[0], 1000};
  net::FrameAssembler assembler{ring.ring(), 1000, std::make_unique<gige::Gvsp>(system.sensors[0], blocks)};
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
  Stream late(PixelType::u16, this);
  for (std::uint32_t number = 65500; number < 150'000;
       number += number % 70'000 < 65600 && number > 65600 ? 100U : 1U) {
    const std::uint32_t block = (number - 1) % 65535 + 1;
    take_all(next(block));
    if (number < 65540 || (number > 65550 && number < 136'000) || number > 136'010) continue;
    late.take_all(late.next(block));
    if (number < 65550 || number > 136'002) CHECK(late.has(number));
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
