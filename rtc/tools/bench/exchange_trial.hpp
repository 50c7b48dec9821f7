// Times the ranks' exchange of one vector beside a bare MPI_Reduce of it.
#pragma once

#include "rtc/server/ranks/ranks.hpp"
#include "rtc/tools/bench/results.hpp"

namespace tau0::bench {

/// For all ranks together. `is_dedicated` if each has a core to spin on. It sets the row's figures for the
/// exchange: on the root, from a barrier until it has the sum. If a sum is wrong, the row's error becomes infinite.
void time_exchange(cluster::Ranks& ranks, std::size_t actuators, std::size_t rounds, std::size_t calls,
                   bool is_dedicated, Row& row);

}  // namespace tau0::bench
