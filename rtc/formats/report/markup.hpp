// Small pieces of HTML. Only `escaped` takes plain text; the others take markup.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tau0::html {

using Row = std::vector<std::string>;

std::string escaped(std::string_view text);
/// `opening` is the tag's name, with any attributes.
std::string element(std::string_view opening, std::string_view content);
/// The first cell of each row is its heading. `titles` may be empty.
std::string table(std::string_view classes, const Row& titles, const std::vector<Row>& rows);
/// "12,345".
std::string grouped(double whole);

}  // namespace tau0::html
