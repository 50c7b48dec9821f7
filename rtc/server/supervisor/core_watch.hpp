// Samples the interrupts and the run-queue delay of the engine's cores from another core, a few times a second. It
// keeps only the most unusual intervals, so its memory is constant.
#pragma once

#include <istream>

#include "rtc/formats/report/report.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0 {

struct InterruptCounts {
  std::int64_t timer = 0;
  std::int64_t others = 0;
};

/// Of these CPUs, from the text of /proc/interrupts.
InterruptCounts count_interrupts(std::istream& table, const std::vector<unsigned>& cpus);

class CoreWatch {
 public:
  /// `threads` are the ids of the engine's threads.
  void start(std::vector<unsigned> cpus, std::vector<int> threads);
  CoreHistory finish();

 private:
  struct Sample {
    std::int64_t time_ns = 0;
    InterruptCounts interrupts;
    std::vector<std::int64_t> waited_ns;
  };

  [[nodiscard]] Sample sample() const;
  void end_interval();

  std::vector<unsigned> cpus_;
  std::vector<int> threads_;
  Sample first_;
  Sample last_;
  std::vector<CoreInterval> most_interrupted_;
  std::vector<CoreInterval> most_waiting_;
  std::vector<CoreInterval> most_preempted_;
  PeriodicThread thread_;
};

}  // namespace tau0
