// Measures some engines beside their baselines. They take turns in blocks, each after its own warm-up, and one that is
// not being timed has no thread running. Switching on every call would evict the cache, and flatter the engine.
#pragma once

#include "rtc/tools/bench/baselines.hpp"
#include "rtc/tools/bench/feeder.hpp"
#include "rtc/tools/bench/results.hpp"

namespace tau0::bench {

struct Candidate {
  Row row;                         ///< With its settings filled in, and no results.
  std::shared_ptr<Engine> engine;  ///< Candidates that differ only in their route share one.
  std::unique_ptr<Feeder> feeder;
  std::size_t integrator = 0;  ///< For a pseudo open loop: the candidate that differs in nothing else.
};

struct Trial {
  std::size_t rounds = 0;
  std::size_t calls = 0;  ///< In a block.
  ThreadPlan threads;
  std::function<void()> between_blocks;  ///< It may throw, to end the trial.
};

std::vector<Row> run_trial(const Trial& trial, std::vector<Candidate>& candidates, Baselines& baselines);

}  // namespace tau0::bench
