// The filter plug-in that ships with tau0, as "library": "python". It hands each frame to a process of the same user,
// over a Unix socket, and waits for the wanted state until its deadline. rtc/python/tau0/_law.py is the other end.
#pragma once

#include "rtc/model/plugin.hpp"
#include "rtc/model/tau0_plugin.h"

namespace tau0 {

const tau0_plugin& python_law() noexcept;
inline bool is_python_law(const Plugin& plugin) noexcept {
  return plugin.functions.get() == &python_law();
}

}  // namespace tau0
