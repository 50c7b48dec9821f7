// Feeds any datagrams to a frame assembler. None may write outside the slots that it has claimed, nor change a row that
// an engine has been told of.
#pragma once

#include <cstring>

#include "drivers/datagram/frame_assembler.hpp"
#include "rtc/model/system.hpp"
#include "tests/fuzz/harness.hpp"

namespace tau0::testing {

inline Sensor fuzzed_sensor() {
  return {.pixel_type = PixelType::u8, .width = 4, .height = 3};
}

/// As a socket would: with the payload at the expected place, if there is one.
inline void receive(net::FrameAssembler& assembler, const std::vector<std::byte>& datagram,
                    const net::PacketInfo& receipt) {
  const net::ExpectedPlacement expected_placement = assembler.expected_placement();
  const std::span<std::byte> place =
      expected_placement.room.first(std::min(expected_placement.stride, expected_placement.room.size()));
  if (!place.empty() && datagram.size() > expected_placement.header_bytes) {
    std::memcpy(place.data(), &datagram[expected_placement.header_bytes],
                std::min(place.size(), datagram.size() - expected_placement.header_bytes));
    if (assembler.take_in_place(datagram, expected_placement.header_bytes, place, receipt)) return;
  }
  assembler.take(datagram, receipt);
}

inline void fuzz_stream(std::unique_ptr<net::PacketDecoder> decoder, const std::uint8_t* data, std::size_t size) {
  const Sensor sensor = fuzzed_sensor();
  constexpr std::size_t ring_bytes = FrameRing::bytes_for(12);
  alignas(cache_line_bytes) std::array<std::byte, ring_bytes> memory{};
  const FrameRing ring(memory.data(), sensor.frame_bytes(), sensor.height);
  net::FrameAssembler assembler(ring, 1000, std::move(decoder));
  net::PacketInfo receipt;
  for (const auto& datagram : datagrams_in(data, size)) {
    alignas(cache_line_bytes) auto expected = memory;
    const Progress before = assembler.writer().current();
    receipt.time_ns += static_cast<std::int64_t>(datagram.size() * datagram.size()) * 10'000;
    receive(assembler, datagram, receipt);

    insist(assembler.writer().current().rows <= sensor.height);
    const auto allow = [&](std::uint32_t number, std::size_t from) {
      std::copy(ring.pixels(number) + from, ring.pixels(number) + sensor.frame_bytes(),
                &expected.at(static_cast<std::size_t>(ring.pixels(number) - memory.data())) + from);
    };
    allow(before.number, before.rows * sensor.row_bytes());
    for (std::uint32_t slot = 0; slot < frame_slots; ++slot) {
      const auto claim = [&](const auto& bytes) {
        return reinterpret_cast<const FrameRingHeader&>(bytes).slots.at(slot).progress >> 16;
      };
      if (claim(memory) != claim(expected)) allow(slot, 0);
    }
    insist(
        std::equal(memory.begin() + sizeof(FrameRingHeader), memory.end(), expected.begin() + sizeof(FrameRingHeader)));
  }
  static_cast<void>(assembler.diagnosis());
}

}  // namespace tau0::testing
