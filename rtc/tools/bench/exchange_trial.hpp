// Times the ranks' exchange of one vector beside a bare MPI_Reduce of it.
#pragma once

#include "rtc/server/ranks/ranks.hpp"

namespace tau0::bench {

struct ExchangeTimes {
  // Each round's median on the root, from a barrier until it has the sum.
  std::vector<double> exchange_us;
  std::vector<double> reduce_us;
  bool is_right = true;  ///< Both gave the sum that they should.
};

/// For all ranks together. `is_dedicated` if each has a core to spin on.
ExchangeTimes time_exchange(cluster::Ranks& ranks, std::size_t actuators, std::size_t rounds, std::size_t calls,
                            bool is_dedicated);

}  // namespace tau0::bench
