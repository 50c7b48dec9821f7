// Makes a vector from a range. These allocate, so they are not for a real-time thread.
#pragma once

#include <functional>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

namespace tau0 {

/// What a function, or a pointer to a member, gives for each item. It is called on them in order.
template <class Range, class Function>
auto mapped(Range&& items, Function function) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Function&, decltype(*items.begin())>>> results;
  results.reserve(items.size());
  for (auto& item : std::forward<Range>(items)) results.push_back(std::invoke(function, item));
  return results;
}

/// The items at these indices.
auto picked(const auto& items, const auto& indices) {
  return mapped(indices, [&](std::size_t index) { return items[index]; });
}

/// 0, 1, 2 and so on.
inline std::vector<std::size_t> indices_below(std::size_t end) {
  std::vector<std::size_t> indices(end);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace tau0
