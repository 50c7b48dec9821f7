#include "rtc/tools/doctor/read_speed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/worker_pool.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/tools/doctor/verdict.hpp"

namespace tau0::doctor {
namespace {

constexpr std::int64_t timing_ns = 150 * ns_per_ms;
constexpr double least_uncached_bytes = 128e6;  // In case the caches' sizes are not known.

template <class Pass>
double median_pass_us(const Pass& pass) {
  pass();
  std::vector<std::int64_t> times_ns;
  for (const std::int64_t end = now_ns() + timing_ns;
       times_ns.size() < 3 || (now_ns() < end && times_ns.size() < 999);) {
    const std::int64_t start = now_ns();
    pass();
    times_ns.push_back(std::max<std::int64_t>(1, now_ns() - start));
  }
  std::sort(times_ns.begin(), times_ns.end());
  return static_cast<double>(times_ns[times_ns.size() / 2]) / ns_per_us;
}

}  // namespace

MeasuredRead time_read(const Placement& placement, std::size_t bytes) {
  const auto threads = static_cast<unsigned>(placement.engine_cpus().size());
  const std::size_t share = round_up(divide_up<std::size_t>(bytes, threads), cache_line_bytes);
  std::vector<Pages> shares;
  for (unsigned member = 0; member < threads; ++member)
    placement.move_to_engine(member, shares.emplace_back(share).bytes());

  const bool has_cores = threads <= placement.core_count();
  cpu::WorkerPool team(threads, has_cores);
  const auto read = cpu::supported_routines().front()->read;
  const auto time = [&](bool in_passing) {
    return median_pass_us(
        [&] { team.run([&](unsigned member) { read(shares[member].bytes().data(), share, in_passing); }); });
  };
  MeasuredRead measured{.bytes = static_cast<double>(share * threads)};
  std::vector<std::jthread> members;
  // The leader comes last, and is not the caller, whose affinity is to stay as it is.
  try {
    for (unsigned member = 1; member < threads; ++member) {
      members.emplace_back([&, member] {
        placement.bind_to_engine(member);
        team.serve(member, [&] { relax(has_cores); });
      });
    }
    std::jthread([&] {
      placement.bind_to_engine(0);
      const std::int64_t start_ns = now_ns();
      const std::int64_t own_start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
      measured.time_us = std::min(time(true), time(false));
      const auto own_ns = static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - own_start_ns);
      measured.lost_share = std::max(0.0, 1 - own_ns / static_cast<double>(now_ns() - start_ns));
    }).join();
  } catch (const std::system_error& error) {
    team.dismiss();
    throw Error(fmt::format("cannot start {} threads: {}", threads, error.what()), "lower --threads");
  }
  team.dismiss();
  return measured;
}

void measure_read(const Placement& placement, double bytes, Facts& facts) {
  if (const auto& process = facts.scheduling.running_loop) {
    facts.no_read = {fmt::format("a loop runs on these cores, in process {}, and would be disturbed", *process),
                     "run tau0 doctor again when that loop has ended"};
    return;
  }
  const double sample = std::min(bytes, std::max(least_uncached_bytes, 4 * static_cast<double>(facts.cache_bytes)));
  if (2 * sample > facts.memory.usable_bytes()) {
    facts.no_read = {fmt::format("{} of memory cannot be spared for it", bytes_text(sample)), "free some memory"};
    return;
  }
  try {
    facts.read = time_read(placement, static_cast<std::size_t>(sample));
  } catch (const Error& error) {
    facts.no_read = {error.what(), error.hint()};
  }
}

}  // namespace tau0::doctor
