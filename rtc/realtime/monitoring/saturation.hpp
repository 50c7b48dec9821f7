// Finds and counts the actuators that are at a limit. Real-time, but where a method says otherwise.
#pragma once

#include <atomic>
#include <cmath>
#include <vector>

#include "rtc/model/limits.hpp"

namespace tau0 {

/// A parameter set's limits, as the least that counts as reaching them.
struct SaturationLevels {
  SaturationLevels() = default;
  SaturationLevels(const System& system, const Parameters& parameters);

  struct Coupled {
    float difference = INFINITY;
    float stroke = INFINITY;
    std::vector<std::uint32_t> neighbours;  ///< Empty without a limit on them.
  };

  ActuatorLimits actuators;  ///< Those that are disabled or slaved have none.
  std::vector<Coupled> mirrors;
};

class SaturationMonitor {
 public:
  /// The system must outlive this.
  explicit SaturationMonitor(const System& system)
      : system_(system), marks_(system.actuator_count()), counts_(marks_.size()), seen_in_(marks_.size()) {}

  /// Before the mirrors of each command.
  void next_command() noexcept {
    commands_.store(commands_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  /// How many of a mirror's actuators are at their range or a coupled limit, or move by their full step, as they do
  /// when a loop oscillates.
  std::uint32_t count(const SaturationLevels& levels, std::size_t mirror, std::span<const float> command,
                      std::span<const float> last) noexcept;

  // For any thread.
  [[nodiscard]] std::uint64_t saturated_commands(std::size_t actuator) const noexcept { return counts_[actuator]; }
  /// In the last command, or one that is just being looked at.
  [[nodiscard]] bool is_saturated(std::size_t actuator) const noexcept {
    return seen_in_[actuator] != 0 && seen_in_[actuator] >= commands_;
  }

 private:
  const System& system_;
  std::vector<std::uint32_t> marks_;
  std::vector<std::atomic<std::uint64_t>> counts_;
  std::vector<std::atomic<std::uint64_t>> seen_in_;
  std::atomic<std::uint64_t> commands_{0};
};

/// How many actuators have moved by at least these steps.
std::uint32_t count_moved(std::span<const float> from, std::span<const float> to,
                          std::span<const float> steps) noexcept;

}  // namespace tau0
