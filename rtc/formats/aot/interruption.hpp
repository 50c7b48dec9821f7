// Lets Ctrl-C end the long steps of an export.
#pragma once

#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"

namespace tau0::aot {

inline void throw_if_interrupted() {
  if (is_stop_requested()) throw Error("interrupted; nothing was written");
}

}  // namespace tau0::aot
