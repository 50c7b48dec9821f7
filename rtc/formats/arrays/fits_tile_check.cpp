#include "rtc/formats/arrays/fits_tile_check.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>

namespace tau0 {
namespace {

std::size_t big_endian_at(std::string_view bytes, std::size_t at, std::size_t count) {
  std::size_t value = 0;
  for (const char byte : bytes.substr(at, count)) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

bool is_whole_gzip(std::string_view bytes, std::size_t values) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) return false;
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  stream.avail_in = static_cast<uInt>(bytes.size());
  std::array<Bytef, 1 << 14> discarded{};
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= values * sizeof(double)) {
    stream.next_out = discarded.data();
    stream.avail_out = discarded.size();
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out <= values * sizeof(double);
}

/// Whether the codes of all values end within the bytes. After the first value, each block starts with a field that is
/// 0 if it has no codes, at its highest if they are whole values, and else one more than the low bits of each code.
bool is_rice(const TileTable& table, std::string_view bytes, std::size_t values) {
  const std::size_t value_bits = 8 * table.rice_value_bytes;
  const auto field_bits = static_cast<std::size_t>(std::countr_zero(value_bits));
  const std::size_t highest = value_bits == 32 ? 26 : value_bits - 1;
  const std::size_t end = 8 * bytes.size();
  std::size_t at = value_bits;
  const auto next_bit = [&]() -> std::size_t {
    const std::size_t bit = at++;
    return bit < end ? static_cast<unsigned char>(bytes[bit / 8]) >> (7 - bit % 8) & 1 : 1;
  };
  for (std::size_t done = 0; done < values && at <= end; done += table.rice_block_values) {
    const std::size_t count = std::min(table.rice_block_values, values - done);
    std::size_t field = 0;
    for (std::size_t i = 0; i < field_bits; ++i) field = 2 * field + next_bit();
    if (field > highest) return false;
    if (field == highest) at += count * value_bits;
    if (field == highest || field == 0) continue;
    for (std::size_t i = 0; i < count; ++i, at += field - 1) {
      while (next_bit() == 0) {
      }  // The high bits, in unary.
    }
  }
  return at <= end;
}

/// After the signature come its two lengths, a scale and a sum, and three counts of bit planes.
bool is_hcompress(std::string_view bytes, std::size_t values) {
  return bytes.size() > 25 && big_endian_at(bytes, 2, 4) * big_endian_at(bytes, 6, 4) == values &&
         std::ranges::all_of(bytes.substr(22, 3), [](unsigned char planes) { return planes <= 64; });
}

/// A list of 16-bit words, whose header says how long the header and the list are.
bool is_line_list(std::string_view bytes) {
  const auto word = [&](std::size_t index) { return big_endian_at(bytes, 2 * index, 2); };
  if (bytes.size() < 6) return false;
  if (word(2) > 0 && word(2) < 0x8000) return word(2) <= bytes.size() / 2;  // The older header.
  return bytes.size() >= 14 && word(1) == 7 && word(3) + (word(4) << 15) <= bytes.size() / 2;
}

/// Those at the image's edges are smaller.
std::size_t values_in_tile(const TileTable& table, std::size_t index) {
  std::size_t values = 1;
  for (std::size_t axis = table.image.size(); axis-- > 0;) {
    const std::size_t tiles = (table.image[axis] + table.tile[axis] - 1) / table.tile[axis];
    values *= std::min(table.tile[axis], table.image[axis] - index % tiles * table.tile[axis]);
    index /= tiles;
  }
  return values;
}

bool is_sound_cell(const TileTable& table, const std::string& name, int column, std::size_t row) {
  int status = 0;
  LONGLONG item_bytes = 0;
  LONGLONG items = 0;
  LONGLONG offset = 0;
  fits_get_coltypell(table.file, column, nullptr, nullptr, &item_bytes, &status);
  fits_read_descriptll(table.file, column, static_cast<LONGLONG>(row), &items, &offset, &status);
  if (status != 0 || items == 0) return status == 0;
  const LONGLONG room = std::ssize(table.heap);
  if (items < 0 || items > room || offset < 0 || offset > room - items * item_bytes) return false;
  const auto bytes = table.heap.substr(static_cast<std::size_t>(offset), static_cast<std::size_t>(items * item_bytes));
  const std::size_t values = values_in_tile(table, row - 1);
  if (name == "UNCOMPRESSED_DATA") return static_cast<std::size_t>(items) == values;
  if (name == "GZIP_COMPRESSED_DATA" || table.method.starts_with("GZIP")) return is_whole_gzip(bytes, values);
  if (table.method.starts_with("RICE")) return is_rice(table, bytes, values);
  if (table.method == "HCOMPRESS_1") return is_hcompress(bytes, values);
  return table.method != "PLIO_1" || is_line_list(bytes);
}

}  // namespace

std::optional<std::size_t> first_damaged_tile(const TileTable& table) {
  for (std::string name : {"COMPRESSED_DATA", "GZIP_COMPRESSED_DATA", "UNCOMPRESSED_DATA"}) {
    int status = 0;
    int column = 0;
    LONGLONG rows = 0;
    fits_get_colnum(table.file, CASEINSEN, name.data(), &column, &status);
    fits_get_num_rowsll(table.file, &rows, &status);
    fits_clear_errmsg();
    for (std::size_t row = 1; row <= static_cast<std::size_t>(rows); ++row) {
      if (!is_sound_cell(table, name, column, row)) return row;
    }
  }
  return std::nullopt;
}

}  // namespace tau0
