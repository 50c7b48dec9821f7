// A tile-compressed FITS image. CFITSIO unpacks it, from a copy of the one unit under a clean header. CFITSIO trusts
// what it is given, so the sizes that it divides by and allocates are checked here first.
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"
#include "rtc/formats/arrays/fits_header.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_tiled_axes = 6;  // CFITSIO's.
constexpr std::size_t max_columns = 8;     // The convention has five at most.

/// CFITSIO crashes or loops for ever on some damaged tiles, and a running controller reads uploads. So each tile is
/// first checked against its heap, and against its method's own framing.
struct TileTable {
  fitsfile* file = nullptr;  ///< At the table.
  std::string_view heap;
  std::string method;  ///< ZCMPTYPE.
  Shape image;
  Shape tile;  ///< Slowest axis first.
  std::size_t rice_block_values = 0;
  std::size_t rice_value_bytes = 0;
};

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
    const std::size_t tiles = divide_up(table.image[axis], table.tile[axis]);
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
  if (item_bytes < 1 || item_bytes > 8) return false;  // CFITSIO passes on any width that TFORM gives to text.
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

/// Counted from 1.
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

/// CFITSIO takes any 8 bytes out of gzip for a double. So it is told that they are one, and they are converted here.
bool has_gzipped_int64(const FitsHeader& header) {
  return header.real("ZBITPIX", {}) == 64 && header.text("ZCMPTYPE").starts_with("GZIP");
}

/// An empty primary unit, and the table's header with only the cards that say how to unpack it.
std::string clean_headers(const FitsHeader& header) {
  std::string text = fits_text_card("XTENSION", "BINTABLE");
  const auto add_whole = [&](const char* key, std::size_t least, std::size_t most) {
    text += fits_card(key, std::to_string(header.whole(key, least, most)));
  };
  add_whole("BITPIX", 8, 8);
  add_whole("NAXIS", 2, 2);
  add_whole("NAXIS1", 8, 16 * max_columns);
  add_whole("NAXIS2", 1, max_unpacked_bytes);
  add_whole("PCOUNT", 0, max_unpacked_bytes);
  text += fits_card("GCOUNT", "1");
  add_whole("TFIELDS", 1, max_columns);
  std::vector<std::string_view> stems{"TTYPE",  "TFORM", "THEAP", "ZIMAGE", "ZCMPTYPE",
                                      "ZNAXIS", "ZTILE", "ZNAME", "ZVAL",   "DATASUM"};
  if (has_gzipped_int64(header)) {
    text += fits_card("ZBITPIX", "-64") + fits_text_card("ZQUANTIZ", "NONE");
  } else {
    stems.insert(stems.end(),
                 {"ZBITPIX", "ZQUANTIZ", "ZDITHER", "ZSCALE", "ZZERO", "ZBLANK", "BSCALE", "BZERO", "BLANK"});
  }
  for (const auto& [key, card] : header.cards()) {
    if (std::ranges::count(stems, key.substr(0, key.find_last_not_of("0123456789") + 1)) == 0) continue;
    const std::string value = excerpt(header.text(key));
    text += card.is_quoted ? fits_text_card(key, value) : fits_card(key, value);
  }
  return fits_header_of(fits_card("SIMPLE", "T") + fits_card("BITPIX", "8") + fits_card("NAXIS", "0")) +
         fits_header_of(text);
}

/// What the header says of the tiles. The file and the heap are not set.
TileTable tile_table(const FitsHeader& header, const Shape& image) {
  constexpr std::array<std::string_view, 7> methods{"RICE_1", "RICE_ONE",    "GZIP_1",    "GZIP_2",
                                                    "PLIO_1", "HCOMPRESS_1", "NOCOMPRESS"};
  TileTable table{.method = header.text("ZCMPTYPE"), .image = image};
  if (std::ranges::count(methods, table.method) == 0)
    header.refuse("ZCMPTYPE", "RICE_1, GZIP_1, GZIP_2, PLIO_1 or HCOMPRESS_1");
  if (table.method.starts_with("RICE")) {
    table.rice_block_values = header.whole("ZVAL1", 1, 1 << 16);
    table.rice_value_bytes = lower_case(header.text("ZNAME2")) == "noisebit" ? 4 : header.whole("ZVAL2", 1, 4, 4);
    if (table.rice_value_bytes == 3) header.refuse("ZVAL2", "1, 2 or 4");
  }
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const std::size_t number = image.size() - axis;
    const auto by_default = static_cast<double>(number == 1 ? image[axis] : 1);
    table.tile.push_back(
        header.whole(fmt::format("ZTILE{}", number), 1, max_unpacked_bytes / sizeof(double), by_default));
  }
  return table;
}

class TileReader final : public ArrayFile {
 public:
  TileReader(const InputFile& file, const FitsHeader& header)
      : ArrayFile(file.name(), file.path()),
        encoding_(header.image_encoding()),
        is_gzipped_int64_(has_gzipped_int64(header)) {
    encoding_.is_big_endian = false;  // As CFITSIO hands them over.
    static_cast<void>(header.whole("ZNAXIS", 1, max_tiled_axes));
    set_shape(header.image_shape(), false);
    TileTable table = tile_table(header, shape());
    plan_slabs(table.tile);
    file.require_size(header.data_offset() + header.data_bytes(), "its compressed tiles");
    if (header.data_bytes() > max_unpacked_bytes) refuse_size("its compressed tiles take");
    open_copy(file, header);
    check_tiles(header, table);
    int column = 0;
    int missing = 0;
    std::string scale = "ZSCALE";
    const bool is_quantised = fits_get_colnum(handle_.get(), CASEINSEN, scale.data(), &column, &missing) == 0;
    fits_clear_errmsg();
    // CFITSIO's look for missing values would turn the infinities among true floats into NaN.
    has_blanks_ = !encoding_.type.starts_with('f') || is_quantised || header.cards().contains(scale);
  }

  [[nodiscard]] std::optional<PixelType> camera_type() const override { return encoding_.camera_type(); }

 private:
  [[noreturn]] void refuse_size(const char* what) const {
    throw InputError(fmt::format("{} is too large: {} over 1 GiB", name(), what), "unpack it first, with funpack");
  }

  void check(int status) const {
    if (status == 0) return;
    throw InputError(fmt::format("{} has compressed tiles that cannot be unpacked: {}", name(), fits_message(status)),
                     "copy the file again, or save it without compression");
  }

  /// A slab is one layer of tiles along the slowest axis that has a length, so that no tile is unpacked twice.
  void plan_slabs(const Shape& tile) {
    while (axis_ + 1 < shape().size() && shape()[axis_] == 1) ++axis_;
    layer_values_ = size_of(shape()) / shape()[axis_];
    slab_layers_ = std::min(tile[axis_], shape()[axis_]);
    double tile_bytes = sizeof(double);
    for (const std::size_t length : tile) tile_bytes *= static_cast<double>(length);
    if (tile_bytes > max_unpacked_bytes || slab_layers_ * layer_values_ * sizeof(double) > max_unpacked_bytes)
      refuse_size("a layer of its tiles unpacks to");
  }

  void open_copy(const InputFile& file, const FitsHeader& header) {
    copy_ = clean_headers(header);
    data_start_ = copy_.size();
    copy_.resize(data_start_ + round_up(header.data_bytes(), fits_block_bytes));
    file.read(header.data_offset(), std::as_writable_bytes(std::span(copy_).subspan(data_start_, header.data_bytes())));
    copy_address_ = copy_.data();
    copy_bytes_ = copy_.size();
    fitsfile* opened = nullptr;
    int status = 0;
    fits_open_memfile(&opened, "tiles", READONLY, &copy_address_, &copy_bytes_, 0, nullptr, &status);
    handle_.reset(opened);
    check(status);
    check(fits_movabs_hdu(opened, 2, nullptr, &status));
    if (fits_is_compressed_image(opened, &status) == 0) header.refuse("ZIMAGE", "T");
  }

  void check_tiles(const FitsHeader& header, TileTable& table) const {
    int status = 0;
    int data = 0;
    int whole_unit = 0;
    if (header.cards().contains("DATASUM")) check(fits_verify_chksum(handle_.get(), &data, &whole_unit, &status));
    if (data < 0) throw InputError(name() + " is damaged: its tiles do not match its DATASUM", "copy the file again");
    const std::size_t table_bytes = header.data_bytes() - header.whole("PCOUNT", 0, max_unpacked_bytes);
    const std::size_t heap = header.whole("THEAP", table_bytes, header.data_bytes(), static_cast<double>(table_bytes));
    table.file = handle_.get();
    table.heap = std::string_view(copy_).substr(data_start_ + heap, header.data_bytes() - heap);
    if (const auto tile = first_damaged_tile(table))
      throw InputError(fmt::format("{} is damaged: its tile {} cannot be unpacked", name(), *tile),
                       "copy the file again");
  }

  void unpack_slab(std::size_t slab) {
    const std::size_t first_layer = slab * slab_layers_;
    const std::size_t layers = std::min(slab_layers_, shape()[axis_] - first_layer);
    std::array<long, max_tiled_axes> ones{};
    ones.fill(1);
    std::array<long, max_tiled_axes> first = ones;
    std::array<long, max_tiled_axes> last = ones;
    std::copy(shape().rbegin(), shape().rend(), last.begin());
    first.at(shape().size() - 1 - axis_) = static_cast<long>(first_layer) + 1;
    last.at(shape().size() - 1 - axis_) = static_cast<long>(first_layer + layers);
    slab_.reset();
    values_.resize(layers * layer_values_);
    double blank = has_blanks_ && !is_gzipped_int64_ ? std::nan("") : 0;
    int any_blank = 0;
    int status = 0;
    check(fits_read_subset(handle_.get(), TDOUBLE, first.data(), last.data(), ones.data(), &blank, values_.data(),
                           &any_blank, &status));
    if (is_gzipped_int64_) encoding_.convert(std::as_bytes(std::span(values_)).data(), values_);
    slab_ = slab;
  }

  void read_stored(std::size_t first, std::span<double> values) override {
    const std::size_t slab_values = slab_layers_ * layer_values_;
    for (std::size_t done = 0; done < values.size();) {
      const std::size_t index = first + done;
      if (slab_ != index / slab_values) unpack_slab(index / slab_values);
      const std::size_t count = std::min(values.size() - done, values_.size() - index % slab_values);
      std::copy_n(&values_[index % slab_values], count, &values[done]);
      done += count;
    }
  }

  Encoding encoding_;
  bool is_gzipped_int64_;
  bool has_blanks_ = false;
  std::size_t axis_ = 0;
  std::size_t layer_values_ = 0;
  std::size_t slab_layers_ = 0;
  std::optional<std::size_t> slab_;  ///< The one in `values_`.
  std::vector<double> values_;
  std::size_t data_start_ = 0;  ///< In `copy_`.
  // CFITSIO reads through these, so they come before the handle.
  std::string copy_;
  void* copy_address_ = nullptr;
  std::size_t copy_bytes_ = 0;
  FitsHandle handle_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_tiles(const InputFile& file, const FitsHeader& header) {
  return std::make_unique<TileReader>(file, header);
}

}  // namespace tau0
