// events.fits, which has the journal; and takeovers.fits, which has the commands that the supervisor sent itself.
#pragma once

#include "rtc/formats/arrays/fits_log.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

std::vector<Column> event_columns();
void put_event(Rows& rows, const Event& event);

std::vector<Column> takeover_columns(std::size_t actuators);
void put_takeover(Rows& rows, std::uint32_t frame, std::span<const float> command);

}  // namespace tau0::recording
