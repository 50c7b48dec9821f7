// The CPU engine's control law by itself, on one thread, for a loop whose R·s comes in parts from elsewhere.
#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/routines.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::cpu {

class Law {
 public:
  Law(const System& system, std::size_t parts);

  // Off the loop, into banks that it does not use.
  void fill_product(std::uint32_t bank, const Parameters& parameters);
  void fill_tables(std::uint32_t bank, const Parameters& parameters);

  // Real-time.
  void adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept;
  /// Sums the parts in their order. They and the command are padded to `panel_rows`. False, with the state unchanged,
  /// if a result was not finite.
  bool apply(std::span<const float* const> parts, const FrameParameters& cue, float* command) noexcept;
  void update_history(HistoryUpdate how) noexcept;

 private:
  System system_;  ///< Without sensors.
  BandPlan plan_;
  const Routines& routines_;
  std::array<Pages, 2> products_;
  std::array<Pages, 2> banks_;
  std::array<Pages, 2> states_;  ///< The state and the last command, and those that a frame proposes.
  Pages past_;
  std::vector<float> ones_;
  std::vector<SensorTerm> terms_;
  Workspace workspace_;
  const float* product_ = nullptr;
  const float* tables_ = nullptr;
};

}  // namespace tau0::cpu
