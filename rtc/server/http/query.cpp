#include "rtc/server/http/query.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <httplib.h>

#include <charconv>
#include <cmath>

#include "rtc/base/error.hpp"

namespace tau0::control {

std::uint64_t whole_number(const std::string& name, const std::string& text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure == std::errc{} && end == text.data() + text.size() && value >= least && value <= most) return value;
  throw InputError(
      fmt::format("{}: found \"{:.40}\", but needs a whole number from {} to {}", name, text, least, most));
}

Query::Query(const httplib::Request& request, const std::vector<std::string>& names) {
  for (const auto& [name, value] : request.params) {
    if (std::ranges::count(names, name) == 0) {
      throw InputError(fmt::format("{:.40}: unknown parameter", name),
                       names.empty() ? "there are none" : fmt::format("there are {}", fmt::join(names, ", ")));
    }
    values_[name] = value;
  }
}

std::optional<std::string> Query::text(const std::string& name) const {
  return values_.contains(name) ? std::optional(values_.at(name)) : std::nullopt;
}

std::optional<std::uint64_t> Query::whole(const std::string& name, std::uint64_t least, std::uint64_t most) const {
  return values_.contains(name) ? std::optional(whole_number(name, values_.at(name), least, most)) : std::nullopt;
}

std::optional<double> Query::positive(const std::string& name) const {
  if (!values_.contains(name)) return std::nullopt;
  const std::string& typed = values_.at(name);
  double value = 0;
  const auto [end, failure] = std::from_chars(typed.data(), typed.data() + typed.size(), value);
  if (failure == std::errc{} && end == typed.data() + typed.size() && value > 0 && std::isfinite(value)) return value;
  throw InputError(fmt::format("{}: found \"{:.40}\", but needs a number above 0", name, typed));
}

}  // namespace tau0::control
