// A loop's event log, and the alarms that are raised. For any thread but a real-time one.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace tau0 {

enum class EventKind : std::uint8_t { setting, note, alarm };
constexpr std::array<std::string_view, 3> event_kind_names{"setting", "note", "alarm"};

struct Event {
  std::int64_t utc_ns = 0;
  EventKind kind{};
  std::string text;

  /// As a terminal shows it.
  [[nodiscard]] std::string line() const { return kind == EventKind::alarm ? "alarm: " + text : text; }
};

/// "2026-12-25T03:12:00.123Z".
std::string utc_text(std::int64_t utc_ns);

class Journal {
 public:
  void write(EventKind kind, const std::string& text);
  /// An alarm that stands until it is cleared. While it does, it is written only once.
  void raise(const std::string& name, const std::string& text);
  /// Whether it stood.
  bool clear(const std::string& name);
  /// For a fault that comes and goes: raises the alarm or updates its text, and with no text clears it.
  void set_alarm(const std::string& name, const std::string& text);
  [[nodiscard]] std::map<std::string, Event> alarms() const;
  /// How many have been written, whether they stand or not.
  [[nodiscard]] std::uint64_t alarm_count() const;

  /// The events from this count on, as far as they are still kept. It moves the count past them.
  std::vector<Event> read(std::uint64_t& count) const;
  [[nodiscard]] std::vector<Event> latest(std::size_t most) const;
  /// The last few that were alarms, however many others have followed.
  [[nodiscard]] std::deque<Event> latest_alarms() const;
  /// Returns early if there are events past this count, or if `wake` is called.
  void wait(std::uint64_t count, std::int64_t duration_ns) const;
  void wake() const noexcept { changed_.notify_all(); }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<Event> events_;
  std::uint64_t count_ = 0;
  std::deque<Event> latest_alarms_;
  std::uint64_t alarm_count_ = 0;
  std::map<std::string, Event> alarms_;
};

}  // namespace tau0
