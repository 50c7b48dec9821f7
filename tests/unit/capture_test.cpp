#include "rtc/base/clock.hpp"
#include "sim/replay.hpp"
#include "tests/support/packets.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// Three frames, 20 ms apart, among other traffic.
struct Recording {
  Recording() {
    for (std::uint32_t number = 1; number <= 3; ++number) {
      frames.push_back(random_frames(system, random)[0]);
      packets.push_back({number * 20'000, 53, Datagram(40, std::byte{1})});
      for (Datagram& packet : packets_of(frames.back(), number, 50))
        packets.push_back({number * 20'000, 5000, std::move(packet)});
    }
  }
  [[nodiscard]] sim::CapturedStream open(const std::string& bytes, const std::string& suffix = {}) const {
    return sim::open_stream(scratch.write("capture", bytes) + suffix, system.sensors[0], 50, {});
  }
  [[nodiscard]] std::string refusal(const std::string& bytes) const {
    return input_error_of([&] { static_cast<void>(open(bytes)); });
  }

  Random random{1};
  System system = make_system({grid_sensor(2, 5)}, {1});
  Scratch scratch;
  std::vector<Frame> frames;
  std::vector<CapturedPacket> packets;
};

TEST_SUITE_BEGIN("capture");

TEST_CASE_FIXTURE(Recording, "pcap and pcapng, from every link layer") {
  for (const CaptureStyle& style : {CaptureStyle{},
                                    {.is_pcapng = true},
                                    {.has_vlan = true},
                                    {.is_ipv6 = true},
                                    {.link_type = 113},
                                    {.is_pcapng = true, .link_type = 276},
                                    {.link_type = 0},
                                    {.link_type = 101, .is_ipv6 = true}}) {
    const sim::CapturedStream stream = open(capture_of(packets, style));
    CHECK(sim::names_capture(scratch / "capture"));
    CHECK(stream.port == 5000);
    CHECK(stream.frames == 3);
    CHECK(stream.datagrams.back().bytes == packets.back().payload);
    CHECK(stream.datagrams.back().time_ns == 60 * ns_per_ms);
  }
}

TEST_CASE_FIXTURE(Recording, "of two streams that fit, the user picks one") {
  for (Datagram& packet : gvsp_packets_of(frames[0], 9, 64, {10, 10}))
    packets.push_back({70'000, 50010, std::move(packet)});
  check_mentions(refusal(capture_of(packets)), {"5000, 50010", "capture[5000]"});
  check_mentions(input_error_of([&] { static_cast<void>(open(capture_of(packets), "[70000]")); }),
                 {"go to port 5000, 50010"});
  CHECK(open(capture_of(packets), "[50010]").format == net::WireFormat::gvsp);
}

TEST_CASE_FIXTURE(Recording, "a capture that will not do is named, with the cure") {
  const std::string whole = capture_of(packets);
  check_mentions(refusal(whole.substr(0, whole.size() - 5)), {"after 14 packets", "truncated", "editcap"});
  check_mentions(refusal(whole.substr(0, 10)), {"cannot read"});
  check_mentions(refusal(capture_of(packets, {.snap_bytes = 96})), {"no whole frame", "tcpdump -s 0"});
  check_mentions(refusal(capture_of(packets, {.link_type = 105})), {"802.11", "Ethernet"});
  check_mentions(refusal(capture_of({})), {"no whole frame", "GigE Vision"});
  packets.clear();
  for (Datagram& packet : gvsp_packets_of(frames[0], 9, 32, {20, 5})) packets.push_back({0, 50010, std::move(packet)});
  check_mentions(refusal(capture_of(packets)), {"10 × 10 u16", "20 × 5 Mono16"});
}

TEST_CASE_FIXTURE(Recording, "a link without packets gets the frames, none before its recorded time") {
  struct Watch final : CameraLink {
    bool connect() override { return true; }
    void begin(std::uint32_t number, std::span<const std::byte> pixels) override {
      CHECK(now_ns() - start_ns >= std::int64_t{number - 1} * 20 * ns_per_ms);
      in_hand = pixels;
      seen.emplace_back();
    }
    void advance(std::size_t bytes) override { seen.back().assign(in_hand.data(), in_hand.data() + bytes); }

    std::int64_t start_ns = now_ns();
    std::span<const std::byte> in_hand;
    std::vector<Frame> seen;
  };
  packets.erase(packets.begin() + 8);
  frames[1].resize(100);
  const std::vector streams{open(capture_of(packets))};
  sim::Links links;
  const auto& watch = static_cast<const Watch&>(*links.cameras.emplace_back(std::make_unique<Watch>()));
  const sim::Summary summary = sim::replay(system, streams, links, {.frames = 3, .must_stop = [] { return false; }});
  CHECK(summary.frames == 3);
  CHECK(summary.incomplete_frames == 1);
  CHECK(watch.seen == frames);
}

TEST_CASE_FIXTURE(Recording, "a slow sensor's capture is played beside the loop's frames, and begins none") {
  struct Numbers final : CameraLink {
    bool connect() override { return true; }
    void begin(std::uint32_t number, std::span<const std::byte> /*pixels*/) override { seen.push_back(number); }
    void advance(std::size_t /*bytes*/) override {}
    std::vector<std::uint32_t> seen;
  };
  for (Datagram& packet : packets_of(frames[0], 700, 50)) packets.push_back({60'000, 5001, std::move(packet)});
  const std::vector streams{open(capture_of(packets), "[5000]"), open(capture_of(packets), "[5001]")};
  system.sensors.push_back(system.sensors[0]);
  system.sensors[1].rate_divisor = 3;
  sim::Links links;
  links.cameras.push_back(std::make_unique<Numbers>());
  const auto& slow = static_cast<const Numbers&>(*links.cameras.emplace_back(std::make_unique<Numbers>()));
  const sim::Summary summary = sim::replay(system, streams, links, {.frames = 3, .must_stop = [] { return false; }});
  CHECK(summary.frames == 3);
  CHECK(summary.incomplete_frames == 0);
  CHECK(slow.seen == std::vector{700U});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
