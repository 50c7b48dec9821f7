// The decode stage: turns the rows of a raw frame into the image, as they arrive. Real-time once it is made, on the
// CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "rtc/model/system.hpp"

namespace tau0 {

class FrameDecoder {
 public:
  /// The sensor has a readout.
  explicit FrameDecoder(const Sensor& sensor);

  /// Reads no byte of a later row.
  void decode(const std::byte* raw, std::byte* image, std::uint32_t first_row, std::uint32_t end_row) noexcept;

  /// Pixels that lie at even steps, both within one raw row and in the image.
  struct Run {
    std::int32_t from = 0;
    std::int32_t to = 0;
    std::int32_t from_step = 1;
    std::int32_t to_step = 1;
    std::int32_t count = 1;
  };

 private:
  struct Row {
    std::size_t first_byte = 0;
    std::size_t groups = 0;
    std::vector<Run> runs;
  };

  std::size_t pixel_bytes_;
  Packing packing_;
  std::size_t amplifiers_;                ///< Whose pixels are parted first, so that each run can be copied in vectors.
  std::vector<std::uint16_t> separated_;  ///< One row.
  std::vector<Row> rows_;
  std::vector<std::uint16_t> unpacked_;  ///< One row.
};

}  // namespace tau0
