// Matrix entries in half precision, with a scale for each row and sensor. Products are summed in f32.
#pragma once

#include "rtc/base/half.hpp"

namespace tau0 {

struct F16 {
  using Entry = std::uint16_t;
  static constexpr bool is_scaled = true;
  /// A row's largest entry is brought near 2¹⁵ by a power of two, which is exact and leaves 29 octaves below it.
  static constexpr int largest_exponent = 14;

  static constexpr Entry encode(float value) noexcept { return to_half(value); }
  static constexpr float decode(Entry entry) noexcept { return from_half(entry); }
};

}  // namespace tau0
