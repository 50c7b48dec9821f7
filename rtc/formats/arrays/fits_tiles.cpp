// A tile-compressed FITS image. CFITSIO unpacks it, from a copy of the one unit under a clean header. CFITSIO trusts
// what it is given, so the sizes that it divides by and allocates are checked here first.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"
#include "rtc/formats/arrays/fits_header.hpp"
#include "rtc/formats/arrays/fits_tile_check.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_tiled_axes = 6;  // CFITSIO's.
constexpr std::size_t max_columns = 8;     // The convention has five at most.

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

/// Slowest axis first.
Shape tile_shape(const FitsHeader& header, const Shape& image) {
  Shape tile(image.size());
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const std::size_t number = image.size() - axis;
    const auto by_default = static_cast<double>(number == 1 ? image[axis] : 1);
    tile[axis] = header.whole(fmt::format("ZTILE{}", number), 1, max_unpacked_bytes / sizeof(double), by_default);
  }
  return tile;
}

std::size_t rice_value_bytes(const FitsHeader& header) {
  return lower_case(header.text("ZNAME2")) == "noisebit" ? 4 : header.whole("ZVAL2", 1, 4, 4);
}

void check_method(const FitsHeader& header) {
  constexpr std::array<std::string_view, 7> methods{"RICE_1", "RICE_ONE",    "GZIP_1",    "GZIP_2",
                                                    "PLIO_1", "HCOMPRESS_1", "NOCOMPRESS"};
  const std::string method = header.text("ZCMPTYPE");
  if (std::ranges::count(methods, method) == 0)
    header.refuse("ZCMPTYPE", "RICE_1, GZIP_1, GZIP_2, PLIO_1 or HCOMPRESS_1");
  if (!method.starts_with("RICE")) return;
  static_cast<void>(header.whole("ZVAL1", 1, 1 << 16));
  if (rice_value_bytes(header) == 3) header.refuse("ZVAL2", "1, 2 or 4");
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
    check_method(header);
    plan_slabs(tile_shape(header, shape()));
    file.require_size(header.data_offset() + header.data_bytes(), "its compressed tiles");
    if (header.data_bytes() > max_unpacked_bytes) refuse_size("its compressed tiles take");
    open_copy(file, header);
    check_tiles(header);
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

  void check_tiles(const FitsHeader& header) const {
    int status = 0;
    int data = 0;
    int whole_unit = 0;
    if (header.cards().contains("DATASUM")) check(fits_verify_chksum(handle_.get(), &data, &whole_unit, &status));
    if (data < 0) throw InputError(name() + " is damaged: its tiles do not match its DATASUM", "copy the file again");
    const std::size_t table_bytes = header.data_bytes() - header.whole("PCOUNT", 0, max_unpacked_bytes);
    const std::size_t heap = header.whole("THEAP", table_bytes, header.data_bytes(), static_cast<double>(table_bytes));
    const std::string_view bytes = std::string_view(copy_).substr(data_start_ + heap, header.data_bytes() - heap);
    TileTable table{handle_.get(), bytes, header.text("ZCMPTYPE"), shape(), tile_shape(header, shape())};
    if (table.method.starts_with("RICE")) {
      table.rice_block_values = header.whole("ZVAL1", 1, 1 << 16);
      table.rice_value_bytes = rice_value_bytes(header);
    }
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
