// events.fits, which has the journal; and takeovers.fits, which has the commands that the supervisor sent itself.
#pragma once

#include "rtc/base/clock.hpp"
#include "rtc/formats/arrays/fits_log.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

constexpr std::size_t event_time_width = 24;
constexpr std::size_t event_kind_width = 8;
constexpr std::size_t event_text_width = 320;

inline std::vector<Column> event_columns() {
  return {{"UTC_NS"},
          {"UTC", 'A', {event_time_width}},
          {"KIND", 'A', {event_kind_width}},
          {"TEXT", 'A', {event_text_width}}};
}

inline Rows event_rows(const std::vector<Event>& events) {
  Rows rows;
  for (const Event& event : events) {
    rows.put(event.utc_ns);
    rows.put(utc_text(event.utc_ns), event_time_width);
    rows.put(event_kind_names.at(static_cast<std::size_t>(event.kind)), event_kind_width);
    rows.put(event.text, event_text_width);
  }
  return rows;
}

inline std::vector<Column> takeover_columns(std::size_t actuators) {
  return {{"FRAME"}, {"UTC_NS"}, {"COMMAND", 'E', {actuators}}};
}

inline void put_takeover(Rows& rows, std::uint32_t frame, std::span<const float> command) {
  rows.put(std::int64_t{frame});
  rows.put(utc_ns());
  rows.put_values('E', std::as_bytes(command));
}

}  // namespace tau0::recording
