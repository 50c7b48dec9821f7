// Finds the routines of BLAS and LAPACK in the process's one OpenBLAS, and decides how many threads work takes.
#pragma once

#include <functional>

#include "rtc/base/algebra/open_blas.hpp"
#include "rtc/base/error.hpp"

namespace tau0::algebra {

/// Loads it at the first call. Throws Error without it.
const OpenBlas& library();

/// From now on no work takes more, as when several ranks share a host.
void limit_threads(int most);
/// Sets OpenBLAS's thread count for so much work.
void prepare_threads(double multiplications);

/// Finds a routine, and sets the thread count for a problem of these three sizes.
template <class Function>
Function* routine(const char* name, int first, int second, int third) {
  auto* found = library().find<Function>(name);
  if (found == nullptr) {
    throw Error(std::string("this OpenBLAS was built without LAPACK: it has no ") + name,
                "apt-get install libopenblas0");
  }
  prepare_threads(static_cast<double>(first) * second * third);
  return found;
}

/// Calls `work` with each number below `count`, on as many threads as OpenBLAS would take for so many multiplications
/// in all. It must call no BLAS. `progress` gets the share that is done, on the caller's thread.
void for_each_in_parallel(std::size_t count, double multiplications, const std::function<void(std::size_t)>& work,
                          const std::function<void(double)>& progress);

}  // namespace tau0::algebra
