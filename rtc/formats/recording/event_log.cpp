#include "rtc/formats/recording/event_log.hpp"

#include "rtc/base/clock.hpp"

namespace tau0::recording {

constexpr std::size_t time_width = 24;
constexpr std::size_t kind_width = 8;
constexpr std::size_t text_width = 320;

std::vector<Column> event_columns() {
  return {{"UTC_NS"}, {"UTC", 'A', {time_width}}, {"KIND", 'A', {kind_width}}, {"TEXT", 'A', {text_width}}};
}

void put_event(Rows& rows, const Event& event) {
  rows.put(event.utc_ns);
  rows.put(utc_text(event.utc_ns), time_width);
  rows.put(event_kind_names.at(static_cast<std::size_t>(event.kind)), kind_width);
  rows.put(event.text, text_width);
}

std::vector<Column> takeover_columns(std::size_t actuators) {
  return {{"FRAME"}, {"UTC_NS"}, {"COMMAND", 'E', {actuators}}};
}

void put_takeover(Rows& rows, std::uint32_t frame, std::span<const float> command) {
  rows.put(std::int64_t{frame});
  rows.put(utc_ns());
  rows.put_values('E', std::as_bytes(command));
}

}  // namespace tau0::recording
