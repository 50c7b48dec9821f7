// Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that a run ends in order.
#pragma once

namespace tau0 {

/// From now on these signals no longer end the process.
void catch_stop_signals();
bool is_stop_requested() noexcept;

}  // namespace tau0
