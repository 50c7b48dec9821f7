// Matrix entries in single precision, as they were given.
#pragma once

namespace tau0 {

struct F32 {
  using Entry = float;
  static constexpr bool is_scaled = false;

  static constexpr Entry encode(float value) noexcept { return value; }
  static constexpr float decode(Entry entry) noexcept { return entry; }
};

}  // namespace tau0
