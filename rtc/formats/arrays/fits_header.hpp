// The header of one FITS unit, read as instruments write them. CFITSIO refuses a file for a mandatory card that is out
// of place, in lower case or missing, or for missing padding. Here a card counts only when it is asked for.
#pragma once

#include <fmt/format.h>

#include <map>

#include "rtc/base/device_code.hpp"
#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {

constexpr std::size_t fits_block_bytes = 2880;
constexpr std::size_t fits_card_bytes = 80;

// These three are for the code that writes a header without CFITSIO.
inline std::string fits_card(const std::string& key, const std::string& value, const std::string& remark = {}) {
  return fmt::format("{:<80.80}", fmt::format("{:<8}= {:>20}{}{}", key, value, remark.empty() ? "" : " / ", remark));
}

inline std::string fits_text_card(const std::string& key, const std::string& text, const std::string& remark = {}) {
  return fits_card(key, fmt::format("{:<20}", fmt::format("'{:<8}'", text)), remark);
}

/// Adds the END card and the padding.
inline std::string fits_header_of(std::string cards) {
  cards += "END";
  cards.resize(round_up(cards.size(), fits_block_bytes), ' ');
  return cards;
}

/// Whether these bytes are the first card of a unit.
bool starts_fits_unit(std::string_view bytes);

/// Keys are in upper case. All failures are InputErrors that name the file and the card.
class FitsHeader {
 public:
  struct Card {
    std::string value;
    bool is_quoted = false;
    std::optional<std::string> conflicting;  ///< Another value that the same key has.
  };

  FitsHeader(const InputFile& file, std::size_t offset);

  [[nodiscard]] const std::map<std::string, Card>& cards() const noexcept { return cards_; }
  /// Empty if there is no such card.
  [[nodiscard]] std::string text(const std::string& key) const;
  [[nodiscard]] bool is_set(const std::string& key) const;
  [[nodiscard]] double real(const std::string& key, std::optional<double> fallback) const;
  [[nodiscard]] std::size_t whole(const std::string& key, std::size_t least, std::size_t most,
                                  std::optional<double> fallback = {}) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& need) const;

  /// Whether it is a table that holds an image as compressed tiles.
  [[nodiscard]] bool is_tiled() const;
  /// Empty unless the unit is an image with data.
  [[nodiscard]] Shape image_shape() const;
  [[nodiscard]] Encoding image_encoding() const;

  [[nodiscard]] std::size_t data_offset() const noexcept { return data_offset_; }
  /// Without the padding.
  [[nodiscard]] std::size_t data_bytes() const;

 private:
  void add_card(std::string_view card);
  [[nodiscard]] bool is_plain_image() const;
  [[nodiscard]] Shape axes(const std::string& key) const;
  [[nodiscard]] std::string type(const std::string& key) const;

  std::string name_;
  std::map<std::string, Card> cards_;
  std::size_t data_offset_ = 0;
};

/// CFITSIO unpacks the tiles.
std::unique_ptr<ArrayFile> open_tiles(const InputFile& file, const FitsHeader& header);

}  // namespace tau0
