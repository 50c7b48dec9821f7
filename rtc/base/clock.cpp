#include "rtc/base/clock.hpp"

#include "rtc/base/wakeup.hpp"

namespace tau0 {

Clock& Clock::system() noexcept {
  static Clock clock;
  return clock;
}

void Clock::wait(Wakeup& wakeup, std::int64_t duration_ns) noexcept {
  wakeup.wait(duration_ns);
}

}  // namespace tau0
