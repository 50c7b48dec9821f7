// The header of numpy's .npy format, versions 1 to 3.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_header_bytes = 1 << 16;

class NpyHeader {
 public:
  explicit NpyHeader(const InputFile& file) : name_(file.name()) {
    file.require_size(12, "the start of its header");
    const std::string start = file.bytes_at(0, 12);
    const auto version = static_cast<unsigned char>(start[6]);
    if (version < 1 || version > 3)
      throw InputError(fmt::format("{} is .npy version {}, but needs to be 1, 2 or 3", name_, version));
    const std::size_t length_bytes = version == 1 ? 2 : 4;
    std::uint32_t length = 0;
    std::memcpy(&length, &start[8], length_bytes);
    if (length > max_header_bytes) refuse("it is over 64 KiB, the most for one");
    end_ = 8 + length_bytes + length;
    file.require_size(end_, "its header");
    // It is a Python dictionary, which other writers space and quote in their own ways.
    text_ = file.bytes_at(end_ - length, length);
    std::erase_if(text_, [](unsigned char letter) { return letter <= ' '; });
    std::replace(text_.begin(), text_.end(), '"', '\'');
  }

  [[nodiscard]] std::size_t end() const noexcept { return end_; }

  [[nodiscard]] Encoding encoding() const {
    const std::string_view text = value_of("descr");
    if (!text.starts_with('\'')) {
      throw InputError(name_ + " holds records with named fields, but needs plain numbers", "save one of the fields");
    }
    const std::string_view type = text.substr(1, text.find('\'', 1) - 1);
    const bool has_order = type.find_first_of("<>|=") == 0;
    Encoding found{.type = std::string(type.substr(has_order ? 1 : 0)), .is_big_endian = type.starts_with('>')};
    if (found.item_bytes() > 0) return found;
    if (found.type.starts_with('O')) {
      throw InputError(name_ + " holds pickled Python objects, but needs numbers",
                       "save one array of a numeric type, and no dictionary or ragged list");
    }
    throw InputError(fmt::format("{} holds the type \"{}\", but needs booleans or numbers", name_, excerpt(type)));
  }

  [[nodiscard]] bool is_column_major() const {
    const std::string_view order = value_of("fortran_order");
    if (!order.starts_with("True") && !order.starts_with("False")) refuse("fortran_order is neither True nor False");
    return order.starts_with("True");
  }

  [[nodiscard]] Shape shape() const {
    std::string_view text = value_of("shape");
    if (!text.starts_with('(')) refuse("its shape is no tuple");
    Shape lengths;
    for (text.remove_prefix(1); !text.starts_with(')');) {
      const auto parsed = std::from_chars(text.data(), text.data() + text.size(), lengths.emplace_back());
      if (parsed.ec != std::errc{}) refuse("its shape has more than lengths in it");
      text.remove_prefix(static_cast<std::size_t>(parsed.ptr - text.data()));
      if (text.starts_with('L')) text.remove_prefix(1);  // From Python 2.
      if (text.starts_with(',')) text.remove_prefix(1);
    }
    return lengths;
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw InputError(name_ + " has a damaged .npy header: " + why);
  }

  /// The header from this key's value on.
  [[nodiscard]] std::string_view value_of(const std::string& key) const {
    const std::string label = "'" + key + "':";
    const std::size_t at = text_.find(label);
    if (at == std::string::npos) refuse("it has no " + key);
    return std::string_view(text_).substr(at + label.size());
  }

  std::string name_;
  std::string text_;
  std::size_t end_ = 0;
};

}  // namespace

std::unique_ptr<ArrayFile> open_npy(InputFile file) {
  const NpyHeader header(file);
  const Encoding encoding = header.encoding();
  const Shape shape = header.shape();
  if (file.bytes_at(header.end() + size_of(shape) * encoding.item_bytes(), 6) == "\x93NUMPY")
    throw InputError(file.name() + " is ambiguous: it holds several arrays in a row", "save each to a file of its own");
  return open_raw(std::move(file), header.end(), encoding, shape, header.is_column_major());
}

}  // namespace tau0
