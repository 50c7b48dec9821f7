// The readers behind ArrayFile, one for each format, and what they share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0 {

constexpr std::size_t max_array_axes = 32;

std::unique_ptr<ArrayFile> open_fits(InputFile file, const std::string& extension);
std::unique_ptr<ArrayFile> open_npy(InputFile file);
std::unique_ptr<ArrayFile> open_text(const InputFile& file);

/// How a value is stored. It stands for `zero + scale · stored`.
struct Encoding {
  std::string type;  ///< As numpy has it, without the byte order: "f4".
  bool is_big_endian = false;
  double scale = 1;
  double zero = 0;
  std::optional<std::int64_t> blank;  ///< The stored integer that means "no value", and is read as NaN.

  /// 0 for a type that is no number.
  [[nodiscard]] std::size_t item_bytes() const;
  [[nodiscard]] std::optional<PixelType> camera_type() const;
  /// For a real type. Values of 8 bytes may be converted in place.
  void convert(const std::byte* bytes, std::span<double> values) const;
};

/// Values that lie one after the other, from a byte of the file on.
std::unique_ptr<ArrayFile> open_raw(InputFile file, std::size_t offset, const Encoding& encoding, Shape shape,
                                    bool is_column_major);

/// Also in Fortran's spelling, as in 1.5D3, and with a plus sign.
std::optional<double> parse_real(std::string_view text);

}  // namespace tau0
