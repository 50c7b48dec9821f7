// Times the loading of a matrix: from a FITS file in the page cache, until the CPU engine has it checked and packed.
#pragma once

#include "rtc/tools/bench/results.hpp"
#include "rtc/tools/bench/workload.hpp"

namespace tau0::bench {

Loading time_loading(const Workload& workload, Precision precision, std::size_t rounds);

}  // namespace tau0::bench
