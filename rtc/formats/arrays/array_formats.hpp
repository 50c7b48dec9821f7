// The readers behind ArrayFile, one for each format, and what they share.
#pragma once

#include <cstdint>
#include <string_view>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0 {

constexpr std::size_t max_array_axes = 32;

std::unique_ptr<ArrayFile> open_fits(InputFile file, const std::string& extension);
std::unique_ptr<ArrayFile> open_npy(InputFile file);
std::unique_ptr<ArrayFile> open_text(const InputFile& file);

struct NamedArray {
  std::string name;  ///< What picks it, in brackets.
  std::string description;
};

/// Lists what a file has to pick from. `fault` is as in "is ambiguous", and `things` as in "images".
[[noreturn]] void refuse_choice(const std::string& name, const char* fault, const char* things,
                                std::span<const NamedArray> arrays);

/// How a value is stored. It stands for `zero + scale · stored`.
struct Encoding {
  std::string type;  ///< As numpy has it, without the byte order: "f4".
  bool is_big_endian = false;
  double scale = 1;
  double zero = 0;
  std::optional<std::int64_t> blank;  ///< The stored integer that means "no value", and is read as NaN.

  /// 0 for a type that is no number.
  [[nodiscard]] std::size_t item_bytes() const;
  [[nodiscard]] std::optional<PixelType> camera_type() const;
  /// For a real type. Values of 8 bytes may be converted in place.
  void convert(const std::byte* bytes, std::span<double> values) const;
};

/// Values that lie one after the other, from a byte of the file on.
std::unique_ptr<ArrayFile> open_raw(InputFile file, std::size_t offset, const Encoding& encoding, Shape shape,
                                    bool is_column_major);

/// Also in Fortran's spelling, as in 1.5D3, and with a plus sign.
std::optional<double> parse_real(std::string_view text);

// Cutting text into lines and cells, as spreadsheets, numpy, MATLAB, R and Fortran write them.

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
