#include "rtc/formats/arrays/fits_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "rtc/formats/arrays/fits_header.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

/// NAXIS2 and PCOUNT, side by side within one page.
constexpr std::size_t sizes_at = fits_block_bytes + 4 * fits_card_bytes;
constexpr std::size_t most_growth_bytes = std::size_t{32} << 20;

std::size_t width_of(char type) noexcept {
  if (type == 'A' || type == 'B') return 1;
  if (type == 'I' || type == 'U') return 2;
  return type == 'J' || type == 'E' ? 4 : 8;
}

template <class Word, class Swap>
[[gnu::always_inline]] inline void swap_each(std::span<const std::byte> from, std::byte* to, Swap swap) noexcept {
  for (std::size_t at = 0; at < from.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &from[at], sizeof word);
    word = swap(word);
    std::memcpy(to + at, &word, sizeof word);
  }
}

TAU0_WIDE_VECTORS void to_fits(char type, std::span<const std::byte> from, std::byte* to) noexcept {
  const std::uint16_t bias = type == 'U' ? 0x8000 : 0;
  switch (width_of(type)) {
    case 1: return swap_each<std::uint8_t>(from, to, [](auto word) { return word; });
    case 2:
      return swap_each<std::uint16_t>(from, to, [=](std::uint16_t word) { return __builtin_bswap16(word ^ bias); });
    case 4: return swap_each<std::uint32_t>(from, to, [](auto word) { return __builtin_bswap32(word); });
    default: return swap_each<std::uint64_t>(from, to, [](auto word) { return __builtin_bswap64(word); });
  }
}

std::string cards_of(const Column& column, std::size_t number) {
  const auto key = [&](const char* stem) { return stem + std::to_string(number); };
  const std::size_t count = size_of(column.shape);
  std::string cards = fits_text_card(key("TTYPE"), column.name, column.meaning);
  cards += fits_text_card(key("TFORM"), fmt::format("{}{}", count, column.type == 'U' ? 'I' : column.type));
  if (column.type == 'U') cards += fits_card(key("TZERO"), "32768");
  if (column.shape.size() > 1)
    cards +=
        fits_text_card(key("TDIM"), fmt::format("({})", fmt::join(column.shape.rbegin(), column.shape.rend(), ",")));
  return cards;
}

}  // namespace

void Rows::put(std::string_view text, std::size_t width) {
  const std::size_t end = bytes_.size() + width;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >> 6 == 2) continue;  // The rest of a character that has had its mark.
    if (bytes_.size() < end) bytes_.push_back(static_cast<std::byte>(code < ' ' || code > '~' ? '?' : letter));
  }
  bytes_.resize(end);
}

void Rows::put_values(char type, std::span<const std::byte> values) {
  bytes_.resize(bytes_.size() + values.size());
  to_fits(type, values, &bytes_[bytes_.size() - values.size()]);
}

FitsLog::FitsLog(std::filesystem::path path, const std::string& name, const std::vector<Column>& columns, int format)
    : path_(std::move(path)) {
  std::string fields;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    fields += cards_of(columns[c], c + 1);
    row_bytes_ += width_of(columns[c].type) * size_of(columns[c].shape);
  }
  const std::string header =
      fits_header_of(fits_card("SIMPLE", "T") + fits_card("BITPIX", "8") + fits_card("NAXIS", "0") +
                     fits_card("EXTEND", "T") +
                     fits_card("TAU0FMT", std::to_string(format), "version of tau0's format")) +
      fits_header_of(fits_text_card("XTENSION", "BINTABLE") + fits_card("BITPIX", "8") + fits_card("NAXIS", "2") +
                     fits_card("NAXIS1", std::to_string(row_bytes_)) + fits_card("NAXIS2", "0") +
                     fits_card("PCOUNT", "0") + fits_card("GCOUNT", "1") +
                     fits_card("TFIELDS", std::to_string(columns.size())) + fields + fits_text_card("EXTNAME", name));
  header_bytes_ = header.size();

  PendingFile pending(path_);  // A reader or a kill may come between two pages of one write.
  file_ = create_new_file(pending.path());
  check(file_ ? write_at(file_, 0, std::as_bytes(std::span(header))) : errno);
  pending.commit_as_new();
}

FitsLog::~FitsLog() {
  // The padding must be zeros, and an append that failed may have left something else there.
  const auto end = static_cast<off_t>(header_bytes_ + used_);
  const auto padded = static_cast<off_t>(header_bytes_ + round_up(used_, fits_block_bytes));
  if (write_sizes(used_, used_) == 0 && ftruncate(file_.get(), end) == 0)
    static_cast<void>(ftruncate(file_.get(), padded) == 0);
}

void FitsLog::check(int cause) const {
  if (cause != 0) fail_to_write(path_, system_message(cause));
}

int FitsLog::write_sizes(std::size_t used, std::size_t room) const noexcept {
  std::array<char, 2 * fits_card_bytes + 1> cards{};
  static_cast<void>(std::snprintf(cards.data(), cards.size(), "NAXIS2  = %20zu%50sPCOUNT  = %20zu%50s",
                                  used / row_bytes_, "", room - used, ""));
  return write_at(file_, sizes_at, std::as_bytes(std::span(cards).first(2 * fits_card_bytes)));
}

void FitsLog::reserve(std::size_t bytes) {
  int cause = 0;
  for (const std::size_t spare : {std::min(bytes, most_growth_bytes), std::size_t{0}}) {
    const std::size_t room = round_up(bytes + spare, fits_block_bytes);
    cause = posix_fallocate(file_.get(), static_cast<off_t>(header_bytes_ + room_), static_cast<off_t>(room - room_));
    if (cause == 0) cause = write_sizes(used_, room);
    if (cause == 0) {
      room_ = room;
      return;
    }
    static_cast<void>(ftruncate(file_.get(), static_cast<off_t>(header_bytes_ + room_)) == 0);
  }
  check(cause);
}

void FitsLog::append(const Rows& rows) {
  const std::span<const std::byte> bytes = rows.bytes();
  if (bytes.empty()) return;
  if (bytes.size() % row_bytes_ != 0) throw Error("the rows for " + path_.string() + " do not match its columns");
  if (used_ + bytes.size() > room_) reserve(used_ + bytes.size());
  check(write_at(file_, header_bytes_ + used_, bytes));
  check(write_sizes(used_ + bytes.size(), room_));
  used_ += bytes.size();
}

}  // namespace tau0
