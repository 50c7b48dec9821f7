// A table of numbers as text or CSV: titles and a header, and then rows of equal length. What could be read in two
// ways is refused with its line.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::size_t max_text_bytes = std::size_t{1} << 26;
constexpr std::size_t max_line_bytes = std::size_t{1} << 22;
constexpr std::size_t max_title_lines = 100;
constexpr std::string_view decimal_digits = "0123456789";
constexpr const char* use_points = "write decimal points, and no separator of thousands";

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

/// A row starts with a number, a damaged one such as ~5 or O.5, or what a program writes for a missing one. To take
/// such a row for a title would lose it without a word.
bool starts_like_row(std::string_view line) {
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t,;|\"")));
  const std::string first = lower_case(line.substr(0, line.find_first_of(" \t,;|\"")));
  constexpr std::array<std::string_view, 5> missing{"na", "n/a", "none", "null", "--"};
  if (parse_cell(first) || first.starts_with('#') || std::ranges::count(missing, first) > 0) return true;
  if (first.starts_with("\xef\xbc")) return true;  // Full-width digits and signs.
  const bool is_word = first.size() > 1 && first[0] >= 'a' && first[0] <= 'z' && first[1] != '.';
  return !is_word && first.find_first_of(decimal_digits) < 3;
}

/// Tells the separator from all the rows.
class SeparatorDetector {
 public:
  void add(std::string_view line) {
    std::size_t commas = 0;
    bool is_in_quotes = false;
    line = trimmed(line);
    std::size_t last = 0;  // But for blanks.
    for (std::size_t at = 0; at < line.size(); ++at) {
      const char letter = line[at];
      const bool was_in_quotes = is_in_quotes;
      if (letter == '"') is_in_quotes = !is_in_quotes;
      if (was_in_quotes || letter == ' ' || letter == '\t') continue;
      if (letter == ';' || letter == '|') explicit_ = letter;
      if (letter == ',') ++commas;
      if (at > 0 && letter != ',' && line[last] != ',' && is_one_of(line[at - 1], " \t"))
        (line.substr(last, at - last).find('\t') == std::string_view::npos ? has_blank_gap_ : has_tab_gap_) = true;
      last = at;
    }
    most_commas_ = std::max(most_commas_, commas);
    const std::size_t comma = line.find(',');
    has_sure_separator_ |= line.find('.') != std::string_view::npos ||
                           (comma != std::string_view::npos && line.find_first_of(decimal_digits, comma) != comma + 1);
    // Nobody writes the pair of 0 and 5 as "-0,5" or "0,05".
    has_plain_fraction_ |=
        line.starts_with("-0,") || (line.starts_with("0,0") && line.find_first_of(decimal_digits, 3) == 3);
  }

  [[nodiscard]] char separator() const {
    if (explicit_ != 0) return explicit_;
    if (has_blank_gap_) return ' ';
    if (has_tab_gap_) return '\t';
    return most_commas_ == 0 || (may_be_one_column() && has_plain_fraction_) ? ' ' : ',';
  }
  /// Whether "1,5" could be a pair, or one and a half.
  [[nodiscard]] bool may_be_one_column() const { return most_commas_ == 1 && !has_sure_separator_; }

 private:
  char explicit_ = 0;
  std::size_t most_commas_ = 0;
  bool has_blank_gap_ = false;  ///< Between two cells, with no comma or tab.
  bool has_tab_gap_ = false;
  bool has_sure_separator_ = false;
  bool has_plain_fraction_ = false;
};

/// As in 1,234, where the comma could set off thousands.
bool may_group_thousands(std::string_view cell) {
  if (is_one_of(cell[0], "+-")) cell.remove_prefix(1);
  const std::size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4 &&
         cell.find_first_not_of(decimal_digits, comma + 1) == std::string_view::npos;
}

class TextReader final : public ArrayFile {
 public:
  explicit TextReader(const InputFile& file) : ArrayFile(file.name(), file.path()) {
    if (file.size() > max_text_bytes) {
      throw InputError(name() + " is neither a FITS nor a .npy file, and is over 64 MiB, the most for text",
                       "save it as FITS or .npy");
    }
    const std::string text = plain_text(name(), file.bytes_at(0, file.size()));
    TextLines lines(text);
    std::optional<TextLines> header = skip_titles(lines);
    if (header && header->line().find_first_of(decimal_digits) != std::string_view::npos)
      title_hint_ = fmt::format(R"(line {}, "{}", was skipped as a title)", header->number(), excerpt(header->line()));
    detect_layout(lines);
    if (has_row_numbers(lines)) {
      header.reset();
      lines.next();
      ++margin_;
    } else if (header) {
      read_header(*header, lines);
    }
    do read_row(lines);
    while (lines.next());
    check_decimal_marks();
    // Longer files are told from a column by their shape, but a filter may have one coefficient or two.
    if (has_ambiguous_commas_ && values_.size() == 2 && columns_ == 2 && !header)
      throw InputError(name() + " is ambiguous: its comma may mark decimals, or part two numbers",
                       "write a point, or a blank after the comma");
    set_shape({values_.size() / columns_, columns_}, false);
  }

  [[nodiscard]] std::string shape_hint() const override {
    return has_ambiguous_commas_ ? "its commas were read as separators; if they are decimal commas, write points"
                                 : title_hint_;
  }

 private:
  struct Occurrence {
    std::size_t line = 0;
    std::string cell;
  };

  [[noreturn]] void refuse(std::size_t line, const std::string& message, const std::string& hint = {}) const {
    throw InputError(fmt::format("{}, line {}: {}", name(), line, message), hint);
  }

  const Cells& cells_of(const TextLines& lines) {
    if (lines.line().size() > max_line_bytes) refuse(lines.number(), "it is over 4 MiB, the most for a line");
    split_cells(lines.line(), separator_, cells_);
    return cells_;
  }

  static std::size_t empty_lead(const Cells& cells) {
    return static_cast<std::size_t>(std::ranges::find_if_not(cells, std::ranges::empty) - cells.begin());
  }

  /// Moves to the first row, and returns the line before it.
  std::optional<TextLines> skip_titles(TextLines& lines) const {
    std::optional<TextLines> last;
    for (std::size_t count = 0; count <= max_title_lines && lines.next(); ++count) {
      if (starts_like_row(lines.line())) return last;
      last = lines;
    }
    if (!last) throw InputError(name() + " holds no numbers: it has only blank lines and comments");
    throw InputError(fmt::format("{} is neither a FITS file, nor a .npy file, nor rows of numbers: line {} is \"{}\"",
                                 name(), last->number(), excerpt(trimmed(last->line()))),
                     "a row has only numbers, without a label or brackets");
  }

  void detect_layout(const TextLines& first) {
    SeparatorDetector found;
    TextLines lines = first;
    do found.add(lines.line());
    while (lines.next());
    separator_ = found.separator();
    has_ambiguous_commas_ = separator_ == ',' && found.may_be_one_column();
    lines = first;
    margin_ = SIZE_MAX;
    do margin_ = std::min(margin_, empty_lead(cells_of(lines)));
    while (margin_ > 0 && lines.next());
  }

  /// Whether the first column counts the rows after this one, from 0 or 1.
  bool counts_rows_after(TextLines lines) {
    double first = 0;
    double count = 0;
    while (lines.next()) {
      const Cells& cells = cells_of(lines);
      if (cells.size() < margin_ + 2) return false;
      const double number = parse_cell(cells[margin_]).value_or(-1);
      if (count == 0 && number == 1) first = 1;
      if (number != first + count++) return false;
    }
    return count > 0;
  }

  /// pandas numbers the rows, and the columns too unless they have names. It leaves the corner empty.
  bool has_row_numbers(const TextLines& lines) {
    const Cells& cells = cells_of(lines);
    if (empty_lead(cells) != margin_ + 1) return false;
    for (std::size_t column = margin_ + 1; column < cells.size(); ++column) {
      if (cells[column] != std::to_string(column - margin_ - 1)) return false;
    }
    return counts_rows_after(lines);
  }

  void read_header(const TextLines& header, const TextLines& first_row) {
    const std::size_t width = cells_of(first_row).size();
    Cells names = cells_of(header);
    if (names.size() != width || width < margin_ + 2) return;
    if (names[margin_].empty() && counts_rows_after(header)) ++margin_;  // As pandas and R write it.
    names.erase(names.begin(), names.begin() + static_cast<std::ptrdiff_t>(margin_));
    if (names.size() > 1 && std::ranges::all_of(names.begin() + 1, names.end(),
                                                [](std::string_view cell) { return parse_cell(cell).has_value(); })) {
      refuse(header.number(),
             fmt::format("found \"{}\" before numbers, which may be a title or a row", excerpt(names[0])),
             "a row has only numbers; start a title with #");
    }
    if (names.size() == 2 && lower_case(names[0]) == "y" && lower_case(names[1]) == "x")
      refuse(header.number(), "the columns are y and x, but a pair is x and then y", "swap the columns");
  }

  void read_row(const TextLines& lines) {
    const Cells& cells = cells_of(lines);
    for (std::size_t column = margin_; column < cells.size(); ++column) {
      const std::string_view cell = cells[column];
      const auto value = parse_cell(cell);
      if (!value) {
        const std::string found = cell.empty() ? "an empty cell" : fmt::format("\"{}\"", excerpt(cell));
        refuse(lines.number(), fmt::format("found {} in column {}, but needs a number", found, column + 1),
               std::ranges::count(cell, ',') + std::ranges::count(cell, '.') > 1 ? use_points : "");
      }
      values_.push_back(*value);
      note_decimal_mark(cell, lines.number());
    }
    const std::size_t count = cells.size() - std::min(margin_, cells.size());
    if (count == 0) refuse(lines.number(), "found no number");
    if (columns_ == 0) columns_ = count;
    if (count == columns_) return;
    refuse(lines.number(), fmt::format("found {}, but the rows before have {}", describe({count}), columns_),
           has_ambiguous_commas_ ? shape_hint() : "every row needs as many; start a title with #");
  }

  void note_decimal_mark(std::string_view cell, std::size_t line) {
    const std::size_t at = cell.find_first_of(".,");
    if (at == std::string_view::npos) return;
    std::optional<Occurrence>& first = cell[at] == '.' ? first_point_ : first_comma_;
    if (!first) first = {line, excerpt(cell)};
    has_sure_comma_ = has_sure_comma_ || (cell[at] == ',' && !may_group_thousands(cell));
  }

  void check_decimal_marks() const {
    if (!first_comma_) return;
    const auto& [line, cell] = *first_comma_;
    if (first_point_) {
      refuse(line,
             fmt::format(R"("{}" has a comma, but "{}" in line {} has a point)", cell, first_point_->cell,
                         first_point_->line),
             use_points);
    }
    if (!has_sure_comma_)
      refuse(line, fmt::format(R"("{}" is ambiguous: its comma may mark decimals or thousands)", cell), use_points);
  }

  void read_stored(std::size_t first, std::span<double> values) override {
    std::copy_n(&values_[first], values.size(), values.begin());
  }

  char separator_ = ' ';
  bool has_ambiguous_commas_ = false;
  std::string title_hint_;
  std::size_t margin_ = 0;  ///< The columns before the table.
  std::size_t columns_ = 0;
  std::optional<Occurrence> first_point_;
  std::optional<Occurrence> first_comma_;
  bool has_sure_comma_ = false;
  Cells cells_;
  std::vector<double> values_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_text(const InputFile& file) {
  return std::make_unique<TextReader>(file);
}

}  // namespace tau0
