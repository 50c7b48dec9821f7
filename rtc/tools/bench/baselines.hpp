// What an engine is measured against, on the same cores or the same card: the faster layout of BLAS sgemv, and a plain
// read of the matrix's bytes. Each time is the median of `calls`, in µs, after a quarter as many to warm up.
#pragma once

#include "kernels/cuda/runtime.hpp"
#include "rtc/server/supervisor/placement.hpp"
#include "rtc/tools/bench/workload.hpp"

namespace tau0::bench {

class Baselines {
 public:
  virtual ~Baselines() = default;
  /// Empty if there is none.
  [[nodiscard]] virtual std::string blas() const = 0;
  /// NaN without a BLAS. Its threads are asleep again when this returns.
  virtual double sgemv_us(std::size_t calls) = 0;
  virtual double read_us(Precision precision, std::size_t calls) = 0;
};

// What they are given must outlive them.

/// On the placement's engine cores.
std::unique_ptr<Baselines> make_cpu_baselines(const Workload& workload, const Placement& placement, std::size_t calls);
std::unique_ptr<Baselines> make_gpu_baselines(const Workload& workload, std::unique_ptr<gpu::Runtime> runtime);

}  // namespace tau0::bench
