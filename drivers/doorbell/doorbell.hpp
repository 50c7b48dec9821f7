// The doorbell:// transport, for a card that fetches commands itself: each is put into a mailbox that the card can
// read, and then one of its registers is written. docs/formats.md gives the layout.
#pragma once

#include <memory>

#include "rtc/model/endpoint.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/transport/gpu_access.hpp"
#include "rtc/realtime/transport/transport.hpp"

namespace tau0::doorbell {

/// With a GPU, its kernel posts and rings, unless the settings or the driver say no.
std::unique_ptr<Sink> make_sink(const Endpoint& endpoint, const Mirror& mirror, GpuAccess* gpu);

/// Plays the card, on plain files only. It fetches nothing until its register has been written.
std::unique_ptr<MirrorLink> make_card(const Endpoint& endpoint, const Mirror& mirror);

}  // namespace tau0::doorbell
