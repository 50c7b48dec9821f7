// Cuts text into lines and cells, as spreadsheets, numpy, MATLAB, R and Fortran write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tau0 {

/// In UTF-8 or any other extension of ASCII, without a byte-order mark, and with plain blanks and minus signs.
/// Throws InputError for what is no text.
std::string plain_text(const std::string& name, std::string bytes);

/// The lines that have more than blanks, separators and a comment.
class TextLines {
 public:
  explicit TextLines(std::string_view text) : rest_(text) {}

  /// False at the end.
  bool next();
  /// Without its comment.
  [[nodiscard]] std::string_view line() const noexcept { return line_; }
  /// From 1, as an editor counts.
  [[nodiscard]] std::size_t number() const noexcept { return number_; }

 private:
  std::string_view rest_;
  std::string_view line_;
  std::size_t number_ = 0;
};

/// A blank for `separator` stands for any run of blanks and tabs. Cells lose their quotes and the blanks around them,
/// and empty ones at the end are left out.
void split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells);

/// A number with a point or a comma for its decimal mark, or true or false.
std::optional<double> parse_cell(std::string_view cell);

}  // namespace tau0
