// How the long steps of an export give way to Ctrl-C.
#pragma once

#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"

namespace tau0::aot {

inline void stop_if_asked() {
  if (is_stop_requested()) throw Error("interrupted; nothing was written");
}

}  // namespace tau0::aot
