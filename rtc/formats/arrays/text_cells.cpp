// Cuts text into lines, cells and numbers.
#include <iconv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {
namespace {

std::string from_utf16(const std::string& name, std::string bytes) {
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left > 0) throw InputError(name + " starts as UTF-16 text, but cannot be read as that", "save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

std::string with_replaced(const std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find(from, done)) != std::string::npos; done = at + from.size())
    result.append(text, done, at - done).append(to);
  return result.append(text, done);
}

/// A spreadsheet's #N/A is no comment, and nor is the # in an old C library's 1.#INF: each stands for a value.
bool starts_comment(std::string_view line, std::size_t at) {
  constexpr std::array<std::string_view, 7> errors{"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"};
  return (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t') &&
         std::ranges::none_of(errors, [&](std::string_view error) { return line.substr(at).starts_with(error); });
}

std::string_view without_comment(std::string_view line) {
  if (trimmed(line).starts_with('%') || trimmed(line).starts_with("//")) return {};
  const std::size_t at = line.find('#');
  return at != std::string_view::npos && starts_comment(line, at) ? line.substr(0, at) : line;
}

}  // namespace

std::string plain_text(const std::string& name, std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) bytes = from_utf16(name, std::move(bytes));
  if (bytes.ends_with('\x1a')) bytes.pop_back();  // The end of a file under DOS.
  const auto is_binary = [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); };
  if (std::ranges::any_of(bytes, is_binary)) {
    throw InputError(
        name + " is neither text nor a FITS, .npy, TIFF, PNG, BMP, MATLAB or HDF5 file",
        "raw binary does not say its type and shape; text needs to be UTF-8, or UTF-16 with a byte-order mark");
  }
  for (const auto& [from, to] :
       {std::pair{"\ufeff", ""}, {"\u00a0", " "}, {"\u2212", "-"}, {"\r\n", "\n"}, {"\r", "\n"}})
    bytes = with_replaced(bytes, from, to);
  return bytes;
}

bool TextLines::next() {
  while (!rest_.empty()) {
    const std::size_t end = std::min(rest_.find('\n'), rest_.size());
    line_ = without_comment(rest_.substr(0, end));
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    ++number_;
    if (line_.find_first_not_of(" \t\f\v,;|\"") != std::string_view::npos) return true;
  }
  return false;
}

void split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells) {
  cells.clear();
  bool is_in_quotes = false;
  for (std::size_t start = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size()) {
      if (line[at] == '"') is_in_quotes = !is_in_quotes;
      if (is_in_quotes || (line[at] != separator && (separator != ' ' || line[at] != '\t'))) continue;
    }
    std::string_view cell = trimmed(line.substr(start, at - start));
    start = at + 1;
    if (cell.empty() && separator == ' ') continue;
    if (cell.size() >= 2 && cell.starts_with('"') && cell.ends_with('"'))
      cell = trimmed(cell.substr(1, cell.size() - 2));
    cells.push_back(cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

std::optional<double> parse_real(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string spelled(text);
  for (char& letter : spelled) letter = letter == 'd' || letter == 'D' ? 'e' : letter;
  double value = 0;
  const auto parsed = std::from_chars(spelled.data(), &spelled[spelled.size()], value);
  if (parsed.ec == std::errc::invalid_argument || parsed.ptr != &spelled[spelled.size()]) return std::nullopt;
  // Past a double's range, strtod tells zero from infinity.
  return parsed.ec == std::errc{} ? value : std::strtod(spelled.c_str(), nullptr);
}

std::optional<double> parse_cell(std::string_view cell) {
  std::string spelled = lower_case(cell);
  if (spelled == "true" || spelled == "false") return spelled == "true" ? 1 : 0;
  std::replace(spelled.begin(), spelled.end(), ',', '.');
  return parse_real(spelled);
}

}  // namespace tau0
