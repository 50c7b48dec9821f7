#include "rtc/formats/arrays/fits_header.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_header_blocks = 1000;
constexpr std::size_t max_unit_bytes = std::size_t{1} << 52;

/// With blanks for control characters, since some writers pad with zero bytes or end a card with a line feed.
std::string without_control_characters(std::string_view bytes) {
  std::string text(bytes);
  for (char& letter : text) letter = static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  return text;
}

/// Empty for a card without a value. The equals sign may be in any column.
std::string key_of_card(std::string_view card) {
  const std::size_t equals = card.find('=');
  if (equals == std::string_view::npos || card.starts_with("        ")) return {};
  std::string key(trimmed(card.substr(0, equals)));
  for (char& letter : key) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  return key.size() <= 8 ? key : "";
}

bool is_end_card(std::string_view card) {
  return lower_case(card.substr(0, 4)) == "end " && key_of_card(card) != "END";
}

}  // namespace

bool starts_fits_unit(std::string_view bytes) {
  const std::string key = key_of_card(without_control_characters(bytes.substr(0, fits_card_bytes)));
  return key == "SIMPLE" || key == "XTENSION";
}

FitsHeader::FitsHeader(const InputFile& file, std::size_t offset) : name_(file.name()), data_offset_(offset) {
  while (data_offset_ < offset + max_header_blocks * fits_block_bytes) {
    const std::string bytes = file.bytes_at(data_offset_, fits_block_bytes);
    const std::string block = without_control_characters(bytes);
    data_offset_ += fits_block_bytes;
    for (std::size_t at = 0; at < block.size(); at += fits_card_bytes) {
      const std::string_view card = std::string_view(block).substr(at, fits_card_bytes);
      if (!is_end_card(card)) {
        add_card(card);
        continue;
      }
      // The data's own padding may make such a file long enough, and it would be read from the wrong place.
      const std::string_view padding = std::string_view(bytes).substr(at + card.size());
      const auto is_binary = [](unsigned char byte) { return byte != 0 && byte != '\n' && (byte < ' ' || byte > '~'); };
      if (file.size() % fits_block_bytes != 0 && std::ranges::any_of(padding, is_binary))
        throw InputError(name_ + " has a header that is not padded to 2880 bytes, so its data's start is unknown");
      return;
    }
    if (block.size() < fits_block_bytes)
      throw InputError(name_ + " is truncated, or a header of it has no END card", "copy the file again");
  }
  throw InputError(fmt::format("{} has no END card within {} cards, the most for a header", name_,
                               max_header_blocks * fits_block_bytes / fits_card_bytes));
}

void FitsHeader::add_card(std::string_view card) {
  const std::string key = key_of_card(card);
  if (key.empty()) return;
  std::string_view value = trimmed(card.substr(card.find('=') + 1));
  const bool is_quoted = value.starts_with('\'') || value.starts_with('"');
  value = trimmed(is_quoted ? value.substr(1, value.find(value[0], 1) - 1) : value.substr(0, value.find('/')));
  Card& known = cards_.try_emplace(key, Card{std::string(value), is_quoted}).first->second;
  const auto number = parse_real(value);
  if (known.value != value && (!number || number != parse_real(known.value))) known.conflicting = value;
}

std::string FitsHeader::text(const std::string& key) const {
  const auto found = cards_.find(key);
  if (found == cards_.end()) return {};
  const Card& card = found->second;
  if (!card.conflicting) return card.value;
  throw InputError(fmt::format("{} is ambiguous: a header has {} = {} and {} = {}", name_, key, excerpt(card.value),
                               key, excerpt(*card.conflicting)),
                   "remove the wrong card");
}

bool FitsHeader::is_set(const std::string& key) const {
  return lower_case(text(key)).starts_with('t');
}

void FitsHeader::refuse(const std::string& key, const std::string& need) const {
  const std::string found = cards_.contains(key) ? fmt::format("{} = \"{}\"", key, excerpt(text(key))) : "no " + key;
  throw InputError(fmt::format("{} has {} in a header, but needs {}", name_, found, need));
}

double FitsHeader::real(const std::string& key, std::optional<double> fallback) const {
  const std::optional<double> value = cards_.contains(key) ? parse_real(text(key)) : fallback;
  if (!value || !std::isfinite(*value)) refuse(key, "a number there");
  return *value;
}

std::size_t FitsHeader::whole(const std::string& key, std::size_t least, std::size_t most,
                              std::optional<double> fallback) const {
  const double value = real(key, fallback);
  if (value < static_cast<double>(least) || value > static_cast<double>(most) || value != std::floor(value))
    refuse(key, least == most ? std::to_string(least) : fmt::format("a whole number from {} to {}", least, most));
  return static_cast<std::size_t>(value);
}

Shape FitsHeader::axes(const std::string& key) const {
  Shape lengths;
  double size = 1;
  for (std::size_t axis = whole(key, 0, max_array_axes); axis > 0; --axis) {
    lengths.push_back(whole(key + std::to_string(axis), 0, max_unit_bytes));
    size *= static_cast<double>(lengths.back());
  }
  if (size > static_cast<double>(max_unit_bytes))
    throw InputError(fmt::format("{} claims to be {}, which no file can hold", name_, describe(lengths)));
  return size >= 1 ? lengths : Shape{};
}

std::string FitsHeader::type(const std::string& key) const {
  // -16 is in no standard, but DARC and SAOimage have it for unsigned values.
  constexpr std::array<std::pair<double, const char*>, 7> types{
      {{8, "u1"}, {16, "i2"}, {32, "i4"}, {64, "i8"}, {-16, "u2"}, {-32, "f4"}, {-64, "f8"}}};
  for (const auto& [bits, code] : types) {
    if (bits == real(key, {})) return code;
  }
  refuse(key, "8, 16, 32, 64, -32 or -64");
}

bool FitsHeader::is_plain_image() const {
  const std::string kind = lower_case(text("XTENSION"));
  return kind.empty() || kind == "image" || kind == "iuimage";
}

bool FitsHeader::is_tiled() const {
  return !is_plain_image() && is_set("ZIMAGE");
}

Shape FitsHeader::image_shape() const {
  if (is_tiled()) return axes("ZNAXIS");
  return is_plain_image() ? axes("NAXIS") : Shape{};
}

Encoding FitsHeader::image_encoding() const {
  Encoding encoding{type(is_tiled() ? "ZBITPIX" : "BITPIX"), !is_set("UNORDERD"), real("BSCALE", 1), real("BZERO", 0)};
  if (encoding.scale == 0) refuse("BSCALE", "a number other than 0");
  if (encoding.type.starts_with('f')) return encoding;
  // Not as a double, which cannot tell 64-bit neighbours apart. A BLANK that is no integer marks nothing.
  const std::string blank = text("BLANK");
  std::int64_t value = 0;
  const auto parsed = std::from_chars(blank.data() + (blank.starts_with('+') ? 1 : 0), &blank[blank.size()], value);
  if (parsed.ec == std::errc{} && parse_real(blank) == static_cast<double>(value)) encoding.blank = value;
  return encoding;
}

std::size_t FitsHeader::data_bytes() const {
  const Shape lengths = axes("NAXIS");
  if (lengths.empty()) return 0;
  const std::size_t heap = is_plain_image() ? 0 : whole("PCOUNT", 0, max_unit_bytes, 0);
  return (size_of(lengths) + heap) * Encoding{type("BITPIX")}.item_bytes();
}

}  // namespace tau0
