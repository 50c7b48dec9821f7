#include "rtc/server/supervisor/recent_sets.hpp"

#include "rtc/base/ranges.hpp"
#include "rtc/formats/recording/recorder.hpp"

namespace tau0 {

constexpr std::size_t most_recent_set_bytes = std::size_t{256} << 20;

void RecentSets::add(const Change& change) {
  if (!sets_.empty()) {
    Set& former = sets_.back();
    former.end = telemetry_.entries().end() + command_slots;
    former.bytes = recording::added_bytes(system_, *former.change.parameters, change.parameters.get());
    bytes_ += former.bytes;
  }
  sets_.push_back({change});
}

std::vector<Change> RecentSets::take_old() {
  const std::uint64_t end = telemetry_.entries().end();
  const std::uint64_t first = end - std::min<std::uint64_t>(end, telemetry_.history());
  std::vector<Change> old;
  for (; sets_.size() > 1 && (sets_.front().end <= first || bytes_ > most_recent_set_bytes); sets_.pop_front()) {
    bytes_ -= sets_.front().bytes;
    old.push_back(std::move(sets_.front().change));
  }
  return old;
}

std::vector<Change> RecentSets::all() const {
  return mapped(sets_, &Set::change);
}

}  // namespace tau0
