#include "rtc/realtime/transport/transport.hpp"

#include "rtc/base/host_memory.hpp"

namespace tau0 {

std::uint64_t Source::activity() const noexcept {
  return HostMemory::load_acquire(ring().header().head);
}

FrameRingHeader Source::final_header() const {
  return summary_of(ring().header());
}

FrameRingHeader summary_of(FrameRingHeader& header) noexcept {
  return {.head = HostMemory::load_acquire(header.head),
          .ignored = HostMemory::load_acquire(header.ignored),
          .restarts = HostMemory::load_acquire(header.restarts)};
}

}  // namespace tau0
