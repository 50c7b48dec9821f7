// The cards of a FITS header, for the code that writes one without CFITSIO.
#pragma once

#include <fmt/core.h>

#include <string>

#include "rtc/base/device_code.hpp"

namespace tau0 {

constexpr std::size_t fits_block_bytes = 2880;
constexpr std::size_t fits_card_bytes = 80;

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

}  // namespace tau0
