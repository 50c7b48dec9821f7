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

}  // namespace tau0::bench
