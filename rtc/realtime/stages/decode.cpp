#include "rtc/realtime/stages/decode.hpp"

#include <bit>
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

/// Each amplifier's pixels go into a line of their own.
template <std::size_t Amplifiers>
[[gnu::always_inline]] inline void separate_by(const std::uint16_t* __restrict from, std::uint16_t* __restrict to,
                                               std::size_t turns) noexcept {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::size_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 16
    for (std::size_t k = 0; k < Amplifiers; ++k) to[k * turns + turn] = from[turn * Amplifiers + k];
  }
}

TAU0_WIDE_VECTORS void separate(std::size_t amplifiers, const std::uint16_t* from, std::uint16_t* to,
                                std::size_t turns) noexcept {
  if (amplifiers == 2) separate_by<2>(from, to, turns);
  if (amplifiers == 4) separate_by<4>(from, to, turns);
  if (amplifiers == 8) separate_by<8>(from, to, turns);
  if (amplifiers == 16) separate_by<16>(from, to, turns);
}

/// How many take turns, if `separate` can part them; else 1.
std::size_t amplifiers_of(const Sensor& sensor) {
  const Readout& readout = *sensor.readout;
  if (readout.map.size() < 2 || size_of(sensor.pixel_type) != 2 || !readout.is_rectangle()) return 1;
  const std::uint32_t step = std::max(readout.map[0], readout.map[1]) - std::min(readout.map[0], readout.map[1]);
  const std::uint32_t group = group_of(readout.packing).pixels;
  return std::has_single_bit(step) && step <= 16 && readout.width % std::max(step, group) == 0 ? step : 1;
}

template <class Pixel>
[[gnu::always_inline]] inline void copy_run(const Run& run, const Pixel* __restrict from,
                                            Pixel* __restrict to) noexcept {
  constexpr std::ptrdiff_t piece = 32 / sizeof(Pixel);
  const std::ptrdiff_t count = run.count;
  // In pieces of a fixed size, of which the last overlaps the one before.
  const auto copy_pieces = [&](std::ptrdiff_t direction) __attribute__((always_inline)) {
    for (std::ptrdiff_t done = 0; done < count; done += piece) {
      const std::ptrdiff_t first = std::min(done, count - piece);
#pragma GCC unroll 1
      for (std::ptrdiff_t i = 0; i < piece; ++i) (to + first)[i] = (from + direction * first)[direction * i];
    }
  };
  if (run.to_step == 1 && run.from_step == 1 && count >= piece) return copy_pieces(1);
  if (run.to_step == 1 && run.from_step == -1 && count >= piece) return copy_pieces(-1);
  for (std::ptrdiff_t i = 0; i < count; ++i) to[i * run.to_step] = from[i * run.from_step];
}

TAU0_WIDE_VECTORS void copy_runs(std::span<const Run> runs, std::size_t pixel_bytes, const void* from,
                                 void* to) noexcept {
  const auto copy = [&]<class Pixel>(Pixel) __attribute__((always_inline)) {
    for (const Run& run : runs)
      copy_run(run, static_cast<const Pixel*>(from) + run.from, static_cast<Pixel*>(to) + run.to);
  };
  if (pixel_bytes == 1) copy(std::uint8_t{});
  if (pixel_bytes == 2) copy(std::uint16_t{});
  if (pixel_bytes == 4) copy(float{});
}

}  // namespace

FrameDecoder::FrameDecoder(const Sensor& sensor)
    : pixel_bytes_(size_of(sensor.pixel_type)),
      packing_(sensor.readout->packing),
      amplifiers_(amplifiers_of(sensor)),
      separated_(sensor.raw_width()),
      rows_(sensor.raw_rows()) {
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
    const std::size_t place = raw - readout.pixels_in(row);
    const std::size_t separated = place % amplifiers_ * (readout.width / amplifiers_) + place / amplifiers_;
    add_pixel(rows_[row].runs, static_cast<std::int32_t>(separated), static_cast<std::int32_t>(pixel));
  }
}

void FrameDecoder::decode(const std::byte* raw, std::byte* image, std::uint32_t first_row,
                          std::uint32_t end_row) noexcept {
  for (const Row& row : std::span(rows_).subspan(first_row, end_row - first_row)) {
    const void* from = raw + row.first_byte;
    if (packing_ != Packing::none) {
      unpack(packing_, static_cast<const std::uint8_t*>(from), unpacked_.data(), row.groups);
      from = unpacked_.data();
    }
    if (amplifiers_ > 1) {
      separate(amplifiers_, static_cast<const std::uint16_t*>(from), separated_.data(),
               separated_.size() / amplifiers_);
      from = separated_.data();
    }
    copy_runs(row.runs, pixel_bytes_, from, image);
  }
}

}  // namespace tau0
