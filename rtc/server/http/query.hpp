// Reads the query of a request. All failures are InputErrors that name the parameter.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace httplib {
struct Request;
}

namespace tau0::control {

std::uint64_t whole_number(const std::string& name, const std::string& text, std::uint64_t least, std::uint64_t most);

class Query {
 public:
  /// Refuses a parameter that is none of these.
  Query(const httplib::Request& request, const std::vector<std::string>& names);

  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::optional<std::uint64_t> whole(const std::string& name, std::uint64_t least,
                                                   std::uint64_t most) const;
  [[nodiscard]] std::optional<double> positive(const std::string& name) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace tau0::control
