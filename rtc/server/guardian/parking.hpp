// What a guardian's process does: it sleeps until its controller has died, and then walks the DMs to their safe shapes.
#pragma once

#include "rtc/realtime/transport/transport.hpp"
#include "rtc/server/guardian/orders.hpp"

namespace tau0::guardian {

using SinkOpener = std::unique_ptr<Sink> (*)(const Endpoint&, const Mirror&);

/// Returns the process's exit status.
int park_after_controller(const Orders& orders, SinkOpener open_sink);

}  // namespace tau0::guardian
