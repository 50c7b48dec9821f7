// Lets the simulator's one thread serve its links while it computes the next frame.
#pragma once

#include <functional>

namespace tau0::sim {

/// Called every few microseconds during long work, so that packets leave on time and commands are timed when they come.
using PollHook = std::function<void()>;

}  // namespace tau0::sim
