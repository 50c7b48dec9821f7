// Times a plain read of memory on the engine's cores, with the engine's own loads and kind of pages.
#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "rtc/base/pages.hpp"
#include "rtc/tools/bench/parallel_read.hpp"
#include "rtc/tools/bench/timing.hpp"
#include "rtc/tools/doctor/diagnosis.hpp"
#include "rtc/tools/doctor/facts.hpp"

namespace tau0::doctor {
namespace {

constexpr std::int64_t timing_ns = 150 * ns_per_ms;
constexpr double least_uncached_bytes = 128e6;  // In case the caches' sizes are not known.

/// The median of the passes that fit into a third of a second, at normal priority, on the calling thread and others.
MeasuredRead time_read(const Placement& placement, const std::vector<std::span<const std::byte>>& shares) {
  double wall_us = 0;
  double own_us = 0;
  const double time_us = bench::fastest_read_us(placement, shares, [&](auto pass) {
    const std::int64_t first_ns = now_ns();
    const std::int64_t own_first_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    pass();
    std::vector<double> times_us;
    for (const std::int64_t end_ns = now_ns() + timing_ns;
         times_us.size() < 3 || (now_ns() < end_ns && times_us.size() < 999);) {
      const std::int64_t start_ns = now_ns();
      pass();
      times_us.push_back(std::max(1e-3, bench::us_since(start_ns)));
    }
    own_us += static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - own_first_ns) / ns_per_us;
    wall_us += bench::us_since(first_ns);
    return median(times_us);
  });
  return {static_cast<double>(shares.size() * shares[0].size()), time_us, std::max(0.0, 1 - own_us / wall_us)};
}

MeasuredRead time_new_pages(const Placement& placement, std::size_t bytes) {
  const auto threads = static_cast<unsigned>(placement.engine_cpus().size());
  const std::size_t share = round_up(divide_up<std::size_t>(bytes, threads), cache_line_bytes);
  std::vector<Pages> pages;
  std::vector<std::span<const std::byte>> shares;
  for (unsigned thread = 0; thread < threads; ++thread) {
    placement.move_to_engine(thread, pages.emplace_back(share).bytes());
    shares.emplace_back(pages.back().bytes().first(share));
  }
  try {
    // Not on the caller, whose affinity is to stay as it is.
    return std::async(std::launch::async, [&] { return time_read(placement, shares); }).get();
  } catch (const std::system_error& error) {
    throw Error(fmt::format("cannot start {} threads: {}", threads, error.what()), "lower --threads");
  }
}

}  // namespace

void measure_read(const Placement& placement, double bytes, Facts& facts) {
  const double sample = std::min(bytes, std::max(least_uncached_bytes, 4 * static_cast<double>(facts.cache_bytes)));
  try {
    if (const auto& process = facts.scheduling.running_loop) {
      throw Error(fmt::format("a loop runs on these cores, in process {}, and would be disturbed", *process),
                  "run tau0 doctor again when that loop has ended");
    }
    if (2 * sample > facts.memory.usable_bytes())
      throw Error(fmt::format("{} of memory cannot be spared for it", bytes_text(sample)), "free some memory");
    facts.read = time_new_pages(placement, static_cast<std::size_t>(sample));
  } catch (const Error& error) {
    facts.no_read = error;
  }
}

}  // namespace tau0::doctor
