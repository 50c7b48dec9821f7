// Measures some engines beside their baselines. They take turns in blocks, each after its own warm-up, and one that is
// not being timed has no thread running. Switching on every call would evict the cache, and flatter the engine.
#pragma once

#include "rtc/server/supervisor/placement.hpp"
#include "rtc/tools/bench/feeder.hpp"
#include "rtc/tools/bench/results.hpp"

namespace tau0::bench {

/// What an engine is measured against, on the same cores or the same card: the faster layout of BLAS sgemv, and a plain
/// read of the matrix's bytes. Each time is the median of `calls`, in µs, after a quarter as many to warm up.
class Baselines {
 public:
  virtual ~Baselines() = default;
  /// Empty if there is none.
  [[nodiscard]] virtual std::string blas() const = 0;
  /// NaN without a BLAS. Its threads are asleep again when this returns.
  virtual double sgemv_us(std::size_t calls) = 0;
  virtual double read_us(std::size_t bytes, std::size_t calls) = 0;
};

// What they are given must outlive them.

/// On the placement's engine cores.
std::unique_ptr<Baselines> make_cpu_baselines(const Workload& workload, const Placement& placement, std::size_t calls);
std::unique_ptr<Baselines> make_gpu_baselines(const Workload& workload, std::unique_ptr<gpu::Runtime> runtime);

struct Candidate {
  Row row;                         ///< With its settings filled in, and no results.
  std::shared_ptr<Engine> engine;  ///< Candidates that differ only in their route share one.
  std::unique_ptr<Feeder> feeder;
  std::optional<std::size_t> integrator;  ///< For another law or stage: the candidate that differs in nothing else.
};

struct Trial {
  std::size_t rounds = 0;
  std::size_t calls = 0;  ///< In a block.
  ThreadPlan threads;
  std::function<void()> between_blocks;               ///< It may throw, to end the trial.
  std::function<void(std::vector<Row>)> on_progress;  ///< Gets the results after 1, 2, 4… rounds, without a readout.
};

std::vector<Row> run_trial(const Trial& trial, std::vector<Candidate>& candidates, Baselines& baselines);

/// Times the loading of a matrix: from a FITS file in the page cache, until the CPU engine has it checked and packed.
Loading time_loading(const Workload& workload, Precision precision, std::size_t rounds);

}  // namespace tau0::bench
