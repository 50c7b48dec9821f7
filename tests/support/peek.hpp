// Looks into a frame ring as an engine would.
#pragma once

#include <vector>

#include "rtc/base/host_memory.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::testing {

/// -1 if the ring does not hold that frame.
inline int rows_in(const Source& source, std::uint32_t number) {
  const Progress progress = Progress::unpack(HostMemory::load_acquire(source.ring().slot(number).progress));
  return progress.epoch != 0 && progress.number == number ? progress.rows : -1;
}

inline std::vector<std::byte> pixels_in(const Source& source, std::uint32_t number) {
  const std::byte* first = source.ring().pixels(number);
  return {first, first + source.ring().frame_bytes()};
}

}  // namespace tau0::testing
