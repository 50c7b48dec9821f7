// Sums up a count that each actuator or each window has, such as that of its saturated commands.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tau0 {

struct CountSummary {
  struct Item {
    std::size_t index = 0;
    std::uint64_t count = 0;
  };

  std::size_t affected = 0;   ///< How many have a count above 0.
  std::vector<Item> highest;  ///< Up to eight of those, the highest first.

  /// "2 actuators, most often 17 (in 120 commands), 3 (in 80)", for "actuator" and "command".
  [[nodiscard]] std::string describe(std::string_view item, std::string_view counted) const;
};

CountSummary summarize_counts(std::span<const std::uint64_t> counts);

}  // namespace tau0
