#include "rtc/realtime/stages/decode.hpp"

#include <cstring>

#include "rtc/base/wide_vectors.hpp"

namespace tau0 {
namespace {

using Run = FrameDecoder::Run;

void add_pixel(std::vector<Run>& runs, std::int32_t from, std::int32_t to) {
  if (!runs.empty() && runs.back().count == 1) {
    runs.back().from_step = from - runs.back().from;
    runs.back().to_step = to - runs.back().to;
  }
  const auto goes_on = [&](const Run& run) {
    return from == run.from + run.count * run.from_step && to == run.to + run.count * run.to_step;
  };
  if (!runs.empty() && goes_on(runs.back())) {
    ++runs.back().count;
  } else {
    runs.push_back({from, to});
  }
}

TAU0_WIDE_VECTORS void unpack(Packing packing, const std::uint8_t* __restrict from, std::uint16_t* __restrict to,
                              std::size_t groups) noexcept {
  const auto pairs = [&](auto first, auto second) __attribute__((always_inline)) {
    for (std::size_t i = 0; i < groups; ++i) {
      to[2 * i] = static_cast<std::uint16_t>(first(from[3 * i], from[3 * i + 1]));
      to[2 * i + 1] = static_cast<std::uint16_t>(second(from[3 * i + 2], from[3 * i + 1]));
    }
  };
  const auto high_12 = [](unsigned own, unsigned shared) { return own << 4 | shared >> 4; };
  switch (packing) {
    case Packing::none: return;
    case Packing::mono12p:
      return pairs([](unsigned own, unsigned shared) { return own | (shared & 15) << 8; }, high_12);
    case Packing::mono12_packed:
      return pairs([](unsigned own, unsigned shared) { return own << 4 | (shared & 15); }, high_12);
    case Packing::mono10_packed:
      return pairs([](unsigned own, unsigned shared) { return own << 2 | (shared & 3); },
                   [](unsigned own, unsigned shared) { return own << 2 | (shared >> 4 & 3); });
    case Packing::mono10p: break;
  }
  for (std::size_t i = 0; i < groups; ++i) {
    std::uint32_t low = 0;
    std::memcpy(&low, from + 5 * i, sizeof low);
    const std::uint64_t bits = low | std::uint64_t{from[5 * i + 4]} << 32;
    const std::uint64_t halves = (bits & 0xf'ffff) | (bits & 0xff'fff0'0000) << 12;
    const std::uint64_t four = (halves & 0x3ff'0000'03ff) | (halves & 0xf'fc00'000f'fc00) << 6;
    std::memcpy(to + 4 * i, &four, sizeof four);
  }
}

template <class Pixel>
void copy_run(const Run& run, const Pixel* __restrict from, Pixel* __restrict to) noexcept {
  const std::ptrdiff_t from_step = run.from_step;
  const std::ptrdiff_t to_step = run.to_step;
  const std::ptrdiff_t count = run.count;
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(Pixel));
    return;
  }
#pragma GCC unroll 4
  for (std::ptrdiff_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
}

}  // namespace

FrameDecoder::FrameDecoder(const Sensor& sensor)
    : type_(sensor.pixel_type), packing_(sensor.readout->packing), rows_(sensor.raw_rows()) {
  const Readout& readout = *sensor.readout;
  const std::size_t group = group_of(packing_).pixels;
  const std::size_t group_bytes = sensor.raw_bytes() * group / readout.pixels;
  for (std::uint32_t row = 0; row < rows_.size(); ++row) {
    const std::size_t pixels = readout.pixels_in(row + 1) - readout.pixels_in(row);
    rows_[row] = {readout.pixels_in(row) / group * group_bytes, pixels / group};
    unpacked_.resize(std::max(unpacked_.size(), pixels));
  }
  for (std::size_t pixel = 0; pixel < sensor.pixel_count(); ++pixel) {
    const std::size_t raw = readout.raw_pixel(pixel, sensor.width);
    const std::uint32_t row = readout.rows_for(raw) - 1;
    add_pixel(rows_[row].runs, static_cast<std::int32_t>(raw - readout.pixels_in(row)),
              static_cast<std::int32_t>(pixel));
  }
}

void FrameDecoder::decode(const std::byte* raw, std::byte* image, std::uint32_t first_row,
                          std::uint32_t end_row) noexcept {
  with_pixel_type(type_, [&]<class Pixel>(Pixel) {
    for (const Row& row : std::span(rows_).subspan(first_row, end_row - first_row)) {
      const void* from = raw + row.first_byte;
      if (packing_ != Packing::none) {
        unpack(packing_, static_cast<const std::uint8_t*>(from), unpacked_.data(), row.groups);
        from = unpacked_.data();
      }
      for (const Run& run : row.runs)
        copy_run(run, static_cast<const Pixel*>(from) + run.from, reinterpret_cast<Pixel*>(image) + run.to);
    }
  });
}

}  // namespace tau0
