// What a frame of the loop takes from the sensors that are slow or optional. Real-time, on the CPU or the GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "rtc/model/kinds.hpp"

namespace tau0 {

/// A number from 0 to 15 for each sensor.
struct SensorNibbles {
  std::array<std::uint64_t, max_sensors / 16> words{};

  [[nodiscard]] constexpr std::uint32_t operator[](std::size_t sensor) const noexcept {
    return static_cast<std::uint32_t>(words[sensor / 16] >> sensor % 16 * 4) & 15U;
  }
  constexpr void set(std::size_t sensor, std::uint32_t value) noexcept {
    words[sensor / 16] ^= std::uint64_t{(*this)[sensor] ^ value} << sensor % 16 * 4;
  }
};

struct SensorInputs {
  /// The cut that leaves nothing of a sensor.
  static constexpr std::uint32_t full_cut = 15;

  SensorNibbles slots;  ///< Of a slow sensor: where its ring has the frame in use.
  SensorNibbles cuts;   ///< Of an optional sensor: what the guard takes from its gain.
  // A bit for each sensor.
  std::uint32_t absent = 0;   ///< It has no frame, or only a slow one that is too old.
  std::uint32_t renewed = 0;  ///< Its slow frame is another than that of the last command.
  bool has_past = false;      ///< The loop is closed, and has sent a command since.

  [[nodiscard]] constexpr bool is_absent(std::size_t sensor) const noexcept { return (absent >> sensor & 1U) != 0; }
  [[nodiscard]] constexpr bool is_renewed(std::size_t sensor) const noexcept { return (renewed >> sensor & 1U) != 0; }

  /// As for a FrameRecord, nvcc would store the whole byte by byte.
  constexpr void copy_to(SensorInputs& other) const noexcept {
    for (std::size_t w = 0; w < slots.words.size(); ++w) {
      other.slots.words[w] = slots.words[w];
      other.cuts.words[w] = cuts.words[w];
    }
    other.absent = absent;
    other.renewed = renewed;
    other.has_past = has_past;
  }
};

}  // namespace tau0
