#include "rtc/formats/report/count_summary.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace tau0 {

std::string CountSummary::describe(std::string_view item, std::string_view counted) const {
  constexpr std::size_t most_named = 4;
  std::string text = fmt::format("{} {}{}", affected, item, affected == 1 ? "" : "s");
  for (std::size_t i = 0; i < std::min(highest.size(), most_named); ++i) {
    const auto [index, count] = highest[i];
    text += i == 0 ? fmt::format(", most often number {} (in {} {}{})", index, count, counted, count == 1 ? "" : "s")
                   : fmt::format(", {} (in {})", index, count);
  }
  return text;
}

CountSummary summarize_counts(std::span<const std::uint64_t> counts) {
  constexpr std::size_t most_listed = 8;
  std::vector<CountSummary::Item> items;
  for (std::size_t index = 0; index < counts.size(); ++index) {
    if (counts[index] > 0) items.push_back({index, counts[index]});
  }
  const std::size_t affected = items.size();
  std::ranges::stable_sort(items, std::greater(), &CountSummary::Item::count);
  items.resize(std::min(affected, most_listed));
  return {affected, std::move(items)};
}

}  // namespace tau0
