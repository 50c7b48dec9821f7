#include "rtc/server/supervisor/core_watch.hpp"

#include <fstream>
#include <sstream>

namespace tau0 {
namespace {

constexpr std::size_t most_intervals = 256;

void keep_if_unusual(std::vector<CoreInterval>& kept, const CoreInterval& interval,
                     std::int64_t CoreInterval::*measure) {
  if (interval.*measure <= 0) return;
  kept.push_back(interval);
  if (kept.size() > most_intervals) kept.erase(std::ranges::min_element(kept, {}, measure));
}

}  // namespace

InterruptCounts count_interrupts(std::istream& table, const std::vector<unsigned>& cpus) {
  std::string line;
  std::getline(table, line);
  std::vector<bool> is_ours;  // Only the CPUs that are online have a column.
  std::istringstream titles(line);
  for (std::string title; titles >> title;)
    is_ours.push_back(std::ranges::any_of(cpus, [&](unsigned cpu) { return title == "CPU" + std::to_string(cpu); }));

  InterruptCounts counts;
  while (std::getline(table, line)) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    std::int64_t sum = 0;
    for (const bool is_wanted : is_ours) {
      if (std::int64_t count = 0; words >> count && is_wanted) sum += count;
    }
    if (std::string description; !(words >> description)) continue;  // ERR and MIS are for the whole machine.
    (name == "LOC:" || line.ends_with("arch_timer") ? counts.timer : counts.others) += sum;
  }
  return counts;
}

CoreWatch::Sample CoreWatch::sample() const {
  std::ifstream table("/proc/interrupts");
  Sample seen{now_ns(), count_interrupts(table, cpus_), std::vector<std::int64_t>(threads_.size())};
  for (std::size_t t = 0; t < threads_.size(); ++t) {
    std::ifstream statistics("/proc/self/task/" + std::to_string(threads_[t]) + "/schedstat");
    std::int64_t on_core_ns = 0;
    if (!(statistics >> on_core_ns >> seen.waited_ns[t]) || on_core_ns == 0) seen.waited_ns[t] = -1;
  }
  return seen;
}

void CoreWatch::start(std::vector<unsigned> cpus, std::vector<int> threads) {
  cpus_ = std::move(cpus);
  threads_ = std::move(threads);
  last_ = first_ = sample();
  thread_.start(std::chrono::milliseconds(250), [this] { end_interval(); });
}

void CoreWatch::end_interval() {
  const Sample before = std::exchange(last_, sample());
  CoreInterval interval{before.time_ns, last_.time_ns, last_.interrupts.others - before.interrupts.others};
  interval.first_waited_ns =
      last_.waited_ns[0] < 0 ? interval.end_ns - interval.start_ns : last_.waited_ns[0] - before.waited_ns[0];
  for (std::size_t t = 1; t < threads_.size(); ++t)
    interval.waited_ns = std::max(interval.waited_ns, last_.waited_ns[t] - before.waited_ns[t]);
  keep_if_unusual(most_interrupted_, interval, &CoreInterval::interrupts);
  keep_if_unusual(most_waiting_, interval, &CoreInterval::waited_ns);
  keep_if_unusual(most_preempted_, interval, &CoreInterval::first_waited_ns);
}

CoreHistory CoreWatch::finish() {
  if (!thread_.is_running()) return {};
  thread_.stop();
  end_interval();
  const auto length_ns = static_cast<double>(last_.time_ns - first_.time_ns);
  CoreHistory history{most_interrupted_,
                      static_cast<double>(last_.interrupts.others - first_.interrupts.others) * ns_per_s / length_ns};
  history.unusual.insert(history.unusual.end(), most_waiting_.begin(), most_waiting_.end());
  history.unusual.insert(history.unusual.end(), most_preempted_.begin(), most_preempted_.end());
  history.usual_wait_ns = most_preempted_.size() < most_intervals
                              ? 0
                              : std::ranges::min(most_preempted_, {}, &CoreInterval::first_waited_ns).first_waited_ns;
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  const auto ticks = static_cast<double>(last_.interrupts.timer - first_.interrupts.timer);
  if (ticks * static_cast<double>(to_ns(tick)) > length_ns / 2) history.tick_ns = to_ns(tick);
  return history;
}

}  // namespace tau0
