#include "rtc/formats/report/markup.hpp"

#include <fmt/format.h>

namespace tau0::html {

std::string escaped(std::string_view text) {
  std::string markup;
  for (const char c : text) {
    const bool is_plain = std::string_view("&<>\"'").find(c) == std::string_view::npos;
    markup += is_plain ? std::string(1, c) : fmt::format("&#{};", static_cast<int>(c));
  }
  return markup;
}

std::string element(std::string_view opening, std::string_view content) {
  return fmt::format("<{}>{}</{}>", opening, content, opening.substr(0, opening.find(' ')));
}

std::string table(std::string_view classes, const Row& titles, const std::vector<Row>& rows) {
  std::string head;
  for (const std::string& title : titles) head += element("th", title);
  std::string body;
  for (const Row& row : rows) {
    std::string cells;
    for (const std::string& cell : row) cells += element(cells.empty() ? "th" : "td", cell);
    body += element("tr", cells) + "\n";
  }
  return element(fmt::format("table class='{}'", classes),
                 (head.empty() ? "" : element("thead", element("tr", head))) + element("tbody", body));
}

std::string grouped(double whole) {
  std::string digits = fmt::format("{:.0f}", whole);
  for (std::size_t at = digits.size(); at > 3;) digits.insert(at -= 3, 1, ',');
  return digits;
}

}  // namespace tau0::html
