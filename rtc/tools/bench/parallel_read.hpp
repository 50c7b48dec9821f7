// Times a plain read of memory on the engine's cores, with the CPU engine's own loads: the limit of an MVM's speed.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/worker_pool.hpp"
#include "rtc/server/supervisor/placement.hpp"

namespace tau0::bench {

/// The lesser of `time(pass)` with and without sparing the caches. In a pass, engine thread i reads `shares[i]`. The
/// caller is thread 0, and stays bound to its core.
template <class Time>
double fastest_read_us(const Placement& placement, const std::vector<std::span<const std::byte>>& shares, Time time) {
  const auto threads = static_cast<unsigned>(shares.size());
  const bool has_cores = threads <= placement.core_count();
  cpu::WorkerPool pool(threads, has_cores);
  std::vector<std::jthread> workers;
  // Before the workers are joined, even if one of them could not be started.
  const auto dismiss = [](auto* working) { working->dismiss(); };
  const std::unique_ptr<cpu::WorkerPool, decltype(dismiss)> dismissal(&pool, dismiss);
  for (unsigned thread = 1; thread < threads; ++thread) {
    workers.emplace_back([&, thread] {
      placement.bind_to_engine(thread);
      pool.serve(thread, [&] { relax(has_cores); });
    });
  }
  placement.bind_to_engine(0);
  const auto read = cpu::supported_routines().front()->read;
  const auto time_with = [&](bool spares_caches) {
    return time([&] { pool.run([&](unsigned i) { read(shares[i].data(), shares[i].size(), spares_caches); }); });
  };
  return std::min(time_with(true), time_with(false));
}

}  // namespace tau0::bench
