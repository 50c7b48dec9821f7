#include "rtc/realtime/monitoring/journal.hpp"

#include <fmt/format.h>

#include "rtc/base/clock.hpp"

namespace tau0 {

constexpr std::size_t most_events_kept = 4096;
constexpr std::size_t most_alarms_kept = 20;

std::string utc_text(std::int64_t utc_ns) {
  const std::time_t seconds = utc_ns / ns_per_s;
  std::tm time{};
  gmtime_r(&seconds, &time);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday,
                     time.tm_hour, time.tm_min, time.tm_sec, utc_ns % ns_per_s / ns_per_ms);
}

void Journal::write(EventKind kind, const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (events_.size() == most_events_kept) events_.pop_front();
  events_.push_back({utc_ns(), kind, text});
  ++count_;
  if (kind == EventKind::alarm) {
    if (++alarm_count_ > most_alarms_kept) latest_alarms_.pop_front();
    latest_alarms_.push_back(events_.back());
  }
  if (kind != EventKind::setting) wake();
}

void Journal::raise(const std::string& name, const std::string& text) {
  {
    const std::scoped_lock lock(mutex_);
    if (!alarms_.emplace(name, Event{utc_ns(), EventKind::alarm, text}).second) return;
  }
  write(EventKind::alarm, text);
}

bool Journal::clear(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return alarms_.erase(name) > 0;
}

void Journal::set_alarm(const std::string& name, const std::string& text) {
  if (text.empty()) return static_cast<void>(clear(name));
  raise(name, text);
  const std::scoped_lock lock(mutex_);
  if (const auto alarm = alarms_.find(name); alarm != alarms_.end()) alarm->second.text = text;
}

std::map<std::string, Event> Journal::alarms() const {
  const std::scoped_lock lock(mutex_);
  return alarms_;
}

std::uint64_t Journal::alarm_count() const {
  const std::scoped_lock lock(mutex_);
  return alarm_count_;
}

std::vector<Event> Journal::read(std::uint64_t& count) const {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t fresh = std::min<std::uint64_t>(count_ - std::exchange(count, count_), events_.size());
  return {events_.end() - static_cast<std::ptrdiff_t>(fresh), events_.end()};
}

std::vector<Event> Journal::latest(std::size_t most) const {
  const std::scoped_lock lock(mutex_);
  return {events_.end() - static_cast<std::ptrdiff_t>(std::min(most, events_.size())), events_.end()};
}

std::deque<Event> Journal::latest_alarms() const {
  const std::scoped_lock lock(mutex_);
  return latest_alarms_;
}

void Journal::wait(std::uint64_t count, std::int64_t duration_ns) const {
  std::unique_lock lock(mutex_);
  // NOLINTNEXTLINE(*-spuriously-wake-up-functions,cert-con*): the caller looks for itself, so an early end is harmless.
  if (count_ == count) changed_.wait_for(lock, std::chrono::nanoseconds(duration_ns));
}

}  // namespace tau0
