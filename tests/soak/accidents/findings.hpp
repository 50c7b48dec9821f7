// Counts the checks that fail, and keeps the first cases of each.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace soak {

enum class Check : std::uint8_t {
  finite,
  range,
  step,
  difference,
  stroke,
  walk,
  disabled,
  safe_shape,
  commands,
  frames,
  exposures,
  recording,
  coverage
};
constexpr std::array<const char*, 13> check_names{
    "finite",     "range",    "max_step", "max_difference", "max_stroke", "walk",    "disabled",
    "safe_shape", "commands", "frames",   "exposures",      "recording",  "coverage"};

class Findings {
 public:
  template <class... Arguments>
  void add(Check check, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    const auto index = static_cast<std::size_t>(check);
    if (++counts_.at(index) <= most_cases)
      cases_.at(index).push_back(fmt::format(format, std::forward<Arguments>(arguments)...) + context);
  }

  [[nodiscard]] bool has(Check check) const { return counts_.at(static_cast<std::size_t>(check)) > 0; }
  [[nodiscard]] bool is_empty() const { return counts_ == decltype(counts_){}; }

  void print() const {
    for (std::size_t i = 0; i < counts_.size(); ++i) {
      if (counts_.at(i) > 0) fmt::print("\nthe check \"{}\" failed {} times:\n", check_names.at(i), counts_.at(i));
      for (const std::string& text : cases_.at(i)) fmt::print("  {}\n", text);
    }
  }

  std::string context;  ///< Ends the text of each case.

 private:
  static constexpr std::uint64_t most_cases = 5;

  std::array<std::uint64_t, check_names.size()> counts_{};
  std::array<std::vector<std::string>, check_names.size()> cases_;
};

}  // namespace soak
