// The kernel's packet assembler against the host's: the same packets must give the same frames and the same counts.
#include <fmt/format.h>

#include <cstring>

#include "drivers/datagram/frame_assembler.hpp"
#include "drivers/gige/gvsp.hpp"
#include "drivers/udp/wire.hpp"
#include "rtc/base/statistics.hpp"
#include "tests/packets/faulty_stream.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

enum class Wire { udp, gvsp, gvsp_big_endian };

std::unique_ptr<net::PacketDecoder> decoder_for(Wire wire, const Sensor& sensor, PacketFormat& format) {
  if (wire == Wire::udp) {
    auto decoder = std::make_unique<udp::Mudpi>(sensor.frame_bytes(), 77);
    format = decoder->for_kernel();
    return decoder;
  }
  auto decoder =
      std::make_unique<gige::Gvsp>(sensor, std::make_shared<gige::CameraGroup>(), wire == Wire::gvsp_big_endian);
  format = decoder->for_kernel();
  return decoder;
}

/// Gives each packet to the host's assembler and to the kernel's.
class BothAssemblers {
 public:
  BothAssemblers(const System& system, Wire wire, const net::AllowedSenders& senders, const FedShape& shape)
      : memory_(system.sensors[0], system.rate_hz),
        host_(memory_.ring(), system.rate_hz, decoder_for(wire, system.sensors[0], format_), senders),
        kernel_(system, format_, senders, shape) {
    closed = {};
  }

  void take(std::span<const FedPacket> packets) {
    kernel_.put(packets);
    kernel_.release(packets.size());
    for (const FedPacket& packet : packets) take_on_host(packet);
    host_.update(status_);
    check_status();
  }

  /// The rings' headers, and every row that an engine may read. Returns how many frames are whole.
  std::uint32_t check_frames() {
    const FrameRing ours = memory_.ring();
    const FrameRing theirs = kernel_.frames();
    const auto words = [](const FrameRing& ring) {
      const auto* first = reinterpret_cast<const std::uint64_t*>(ring.header_memory().data());
      return std::vector(first, first + sizeof(FrameRingHeader) / sizeof *first);
    };
    REQUIRE(words(theirs) == words(ours));
    std::uint32_t whole = 0;
    for (std::uint32_t slot = 0; slot < frame_slots; ++slot) {
      const std::uint32_t rows = Progress::unpack(ours.slot(slot).progress).rows;
      REQUIRE(std::memcmp(theirs.pixels(slot), ours.pixels(slot), rows * ours.frame_bytes() / ours.rows()) == 0);
      whole += rows == ours.rows() ? 1U : 0U;
    }
    return whole;
  }

  [[nodiscard]] const net::StreamStatus& status() const noexcept { return status_; }
  [[nodiscard]] FrameRing ring() const noexcept { return memory_.ring(); }

 private:
  static inline net::Peer closed;

  void take_on_host(const FedPacket& packet) {
    using Kind = PacketEntry::Kind;
    const auto& [receipt, bytes, kind] = packet.entry;
    if (kind == Kind::overflow || kind == Kind::final_overflow)
      host_.note_overflow(receipt.info.drops, kind == Kind::final_overflow, receipt.arrival_ns);
    if (kind != Kind::datagram && kind != Kind::after_close) return;
    if (kind == Kind::after_close) closed = previous_;
    if (closed == receipt.sender) closed = {};
    previous_ = receipt.sender;
    host_.take_from(packet.datagram, receipt, [](const net::Peer& peer) { return peer == closed; });
  }

  void check_status() {
    const auto words = [](net::StreamStatus& status) {
      std::vector<std::uint64_t> all(status.counts.begin(), status.counts.end());
      all.insert(all.end(),
                 {status.frames_begun, status.packets_per_frame, status.missing_packets,
                  status.missing_with_frame_in_hand, status.diagnosis, status.last_ignored, status.camera_packets,
                  status.adoptions, std::exchange(status.has_refusal, 0), status.refusal.refused.words[0],
                  status.refusal.camera.words[0], status.refusal.camera_packets, status.refusal.is_lasting});
      return all;
    };
    REQUIRE(words(kernel_.status()) == words(status_));
  }

  LocalSource memory_;
  PacketFormat format_;
  net::FrameAssembler host_;
  net::StreamStatus status_;
  net::Peer previous_;
  FedLoop kernel_;
};

/// Each seed has its own format, frame, rule for senders and places in memory.
void compare_streams(std::uint32_t first_seed, std::uint32_t seeds, std::uint32_t frames) {
  std::array<std::uint64_t, net::fault_count> counts{};
  std::uint64_t whole = 0;
  std::uint64_t adoptions = 0;
  std::uint64_t restarts = 0;
  for (std::uint32_t seed = first_seed; seed < first_seed + seeds; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const auto wire = static_cast<Wire>(seed % 3);
    const PixelType type = wire == Wire::gvsp_big_endian || seed % 2 == 0 ? PixelType::u16 : PixelType::u8;
    const System system = make_system({grid_sensor(1, pick(random, 11, 44), 0, type)}, {1});
    const std::array<net::AllowedSenders, 4> senders{{{}, {}, {.only_host = sender_at(1, 0)}, {.takes_any = true}}};
    FedShape shape{.block_threads = seed % 6 == 1 ? 64U : 32U, .is_ring_on_gpu = seed % 7 == 5};
    shape.slots.are_on_gpu = seed % 5 > 2;
    BothAssemblers both(system, wire, senders.at(seed % 4), shape);

    FaultyStream stream(system, wire != Wire::udp, seed);
    std::vector<FedPacket> waiting;
    for (std::uint32_t frame = 0; frame < frames; ++frame) {
      CAPTURE(frame);
      std::ranges::move(stream.next(), std::back_inserter(waiting));
      // In bursts that end anywhere: within a frame, or after several.
      for (std::uint32_t burst = pick(random, 1, 24); burst <= waiting.size(); burst = pick(random, 1, 24)) {
        if (waiting.size() >= shape.slots.count / 2) burst = pick(random, 60, shape.slots.count);
        const auto count = std::min<std::ptrdiff_t>(burst, std::ssize(waiting));
        both.take({waiting.begin(), waiting.begin() + count});
        waiting.erase(waiting.begin(), waiting.begin() + count);
        if (!shape.is_ring_on_gpu) both.check_frames();
      }
    }
    whole += both.check_frames();
    for (std::size_t i = 0; i < counts.size(); ++i) counts.at(i) += both.status().counts.at(i);
    adoptions += both.status().adoptions;
    restarts += both.ring().header().restarts;
  }
  for (std::size_t i = 0; i < counts.size(); ++i) CHECK_MESSAGE(counts.at(i) > 0, net::fault_names.at(i));
  CHECK(whole > seeds);
  CHECK(adoptions > 0);
  CHECK(restarts > 0);
}

std::vector<FedPacket> from_camera(std::vector<Datagram> datagrams) {
  std::vector<FedPacket> packets;
  packets.reserve(datagrams.size());
  for (Datagram& datagram : datagrams) {
    const PacketEntry entry{{.sender = sender_at(1, 5000)}, static_cast<std::uint32_t>(datagram.size())};
    packets.push_back({entry, std::move(datagram)});
  }
  return packets;
}

TEST_SUITE_BEGIN("packets");

TEST_CASE("loss, duplicates, reordering and strays give the host's frames and counts") {
  if (has_gpu()) compare_streams(0, 6, 20);
}

TEST_CASE("so they do in many more streams [slow]") {
  if (has_gpu()) compare_streams(100, 35, 100);
}

// This needs no other assembler to tell what is right.
TEST_CASE("payloads of every alignment, and more than a batch of them, give the frame that was sent") {
  if (!has_gpu()) return;
  Random random(1);
  const System system = make_system({grid_sensor(1, 41)}, {1});
  for (const Wire wire : {Wire::gvsp, Wire::gvsp_big_endian}) {
    PacketFormat format;
    decoder_for(wire, system.sensors[0], format);
    FedLoop loop(system, format, {}, {});
    std::uint32_t number = 0;
    for (const std::size_t stride : {33U, 48U, 1031U, 3362U}) {
      CAPTURE(stride);
      Frame frame = random_frames(system, random)[0];
      ++number;
      std::vector<FedPacket> packets = from_camera(
          gvsp_packets_of(frame, number, stride, {.width = 41, .height = 41, .is_extended = number % 2 == 0}));
      if (packets.size() > 100) std::rotate(packets.begin() + 2, packets.begin() + 3, packets.end());  // One is late.
      loop.put(packets);
      loop.release(packets.size());
      for (std::size_t i = 0; wire == Wire::gvsp_big_endian && i < frame.size(); i += 2)
        std::swap(frame[i], frame[i + 1]);
      CHECK(loop.frames().slot(number).progress == Progress{number, 1, 41}.pack());
      CHECK(std::memcmp(loop.frames().pixels(number), frame.data(), frame.size()) == 0);
    }
  }
}

TEST_SUITE_END();

void print_rate(Wire wire, std::uint32_t stride, bool are_slots_on_gpu) {
  constexpr std::uint32_t side = 800;
  constexpr std::uint32_t frames = 8;  // At once, for the rate; and as many again with their last payload apart.
  Random random(1);
  const System system = make_system({grid_sensor(1, 8, side - 8)}, {1});
  const Frame frame = random_frames(system, random)[0];
  PacketFormat format;
  decoder_for(wire, system.sensors[0], format);
  const PacketSlots slots{
      .count = stride > 4096 ? 2048U : 8192U, .bytes = round_up(stride + 32, 128U), .are_on_gpu = are_slots_on_gpu};
  FedLoop loop(system, format, {}, {.slots = slots, .is_ring_on_gpu = true});
  std::uint32_t number = 0;
  const auto put_frame = [&] {
    ++number;
    const auto packets = from_camera(wire == Wire::udp ? packets_of(frame, number, stride)
                                                       : gvsp_packets_of(frame, number, stride, {side, side}));
    loop.put(packets);
    return packets.size();
  };
  const std::size_t each = put_frame();
  loop.release(each);
  for (std::uint32_t i = 0; i < frames; ++i) put_frame();
  const auto seconds = static_cast<double>(loop.release(each * frames)) / ns_per_s;

  std::vector<double> last_us(frames);
  for (double& time_us : last_us) {
    const std::size_t trailers = wire == Wire::udp ? 0 : 1;
    loop.release(put_frame() - 1 - trailers);
    time_us = static_cast<double>(loop.release(1)) / ns_per_us;
    loop.release(trailers);
  }
  CHECK(std::memcmp(loop.frames().pixels(number), frame.data(), frame.size()) == 0);
  CHECK(loop.status().counts[0] == each * number);
  fmt::print("{:<5} {:>5} B in {} memory: {:6.2f} M packets/s, {:6.2f} GB/s; a last packet is consumed in {:.1f} us\n",
             wire == Wire::udp ? "udp" : "gvsp", stride, are_slots_on_gpu ? " GPU" : "host",
             static_cast<double>(each * frames) / seconds / 1e6,
             static_cast<double>(frame.size() * frames) / seconds / 1e9, median(last_us));
}

TEST_CASE("prints how many packets of 800 × 800 frames the block keeps up with" * doctest::test_suite("packet-rate")) {
  if (!has_gpu()) return;
  for (const bool are_slots_on_gpu : {false, true}) {
    for (const std::uint32_t stride : {8192U, 1440U}) print_rate(Wire::udp, stride, are_slots_on_gpu);
    for (const std::uint32_t stride : {8964U, 1464U}) print_rate(Wire::gvsp, stride, are_slots_on_gpu);
  }
}

}  // namespace
}  // namespace tau0::testing
