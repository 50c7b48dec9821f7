// The benchmark under mpirun: the ranks beside one process on the same cores, and their exchange beside MPI_Reduce.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/server/ranks/ranks.hpp"
#include "rtc/tools/bench/benchmark.hpp"
#include "rtc/tools/bench/results.hpp"
#include "rtc/tools/bench/workload.hpp"

namespace tau0::bench {

/// For all ranks together. Only the root has the workload, and gets the result.
Row measure_ranks(cluster::Ranks& ranks, const Config& config, const Workload* workload, const BenchOptions& options);

/// For all ranks together. `is_dedicated` if each has a core to spin on. It sets the row's figures for the
/// exchange: on the root, from a barrier until it has the sum. If a sum is wrong, the row's error becomes infinite.
void time_exchange(cluster::Ranks& ranks, std::size_t actuators, std::size_t rounds, std::size_t calls,
                   bool is_dedicated, Row& row);

}  // namespace tau0::bench
