#include "rtc/formats/arrays/decoder/tiff_pages.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

namespace tau0 {
namespace {

/// libtiff remembers each page that it has seen. Before version 4.5 it also searches them all at each step, and stops
/// at 65,535. So it is started afresh after this many.
constexpr std::size_t pages_per_handle = 1024;

std::array<char, 256>& last_tiff_error() {
  static std::array<char, 256> text{};
  return text;
}

/// Copies a row's pixels of `channels` samples each. Samples that are no whole bytes have their highest bit first.
void unpack_row(const TiffPageFormat& format, const std::byte* row, std::size_t pixels, std::size_t channels,
                std::byte* samples, std::size_t pixel_bytes) {
  const std::size_t item = format.item_bytes();
  if (format.bits % 8 == 0 && pixel_bytes == channels * item) {
    std::memcpy(samples, row, pixels * pixel_bytes);
    return;
  }
  for (std::size_t index = 0; index < pixels * channels; ++index) {
    std::byte* sample = samples + index / channels * pixel_bytes + index % channels * item;
    if (format.bits % 8 == 0) {
      std::memcpy(sample, row + index * item, item);
      continue;
    }
    std::uint32_t value = 0;
    for (std::size_t bit = index * format.bits; bit < (index + 1) * format.bits; ++bit)
      value = value << 1 | (std::to_integer<std::uint32_t>(row[bit / 8]) >> (7 - bit % 8) & 1);
    std::memcpy(sample, &value, item);
  }
}

}  // namespace

TiffPages::TiffPages(InputFile file) : file_(std::move(file)) {
  TIFFSetWarningHandler(nullptr);
  TIFFSetErrorHandler([](const char* /*module*/, const char* pattern, va_list arguments) {
    static_cast<void>(std::vsnprintf(last_tiff_error().data(), last_tiff_error().size(), pattern, arguments));
  });
  open();
}

void TiffPages::open() {
  const auto read = [](thandle_t context, void* bytes, tmsize_t count) -> tmsize_t {
    auto& own = *static_cast<TiffPages*>(context);
    const ssize_t found =
        pread(own.file_.descriptor(), bytes, static_cast<std::size_t>(count), static_cast<off_t>(own.position_));
    own.has_run_out_ |= found >= 0 && found < count;
    own.position_ += static_cast<std::size_t>(std::max<ssize_t>(found, 0));
    return found;
  };
  const auto seek = [](thandle_t context, toff_t to, int whence) -> toff_t {
    auto& own = *static_cast<TiffPages*>(context);
    if (whence != SEEK_SET) to += whence == SEEK_CUR ? own.position_ : own.file_.size();
    return own.position_ = to;
  };
  const auto size = [](thandle_t context) -> toff_t { return static_cast<TiffPages*>(context)->file_.size(); };
  position_ = 0;
  tiff_.reset(TIFFClientOpen(
      "TIFF", "rm", this, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
      [](thandle_t) { return 0; }, size, nullptr, nullptr));
  check(tiff_ != nullptr);
}

void TiffPages::check(bool has_worked) const {
  if (has_run_out_) refuse_truncated(file_.name());
  if (!has_worked)
    refuse_damaged(file_.name(), last_tiff_error()[0] != 0 ? last_tiff_error().data() : "a page is lost");
}

bool TiffPages::next() {
  if (TIFFLastDirectory(handle()) != 0) return false;
  if (++pages_visited_ >= pages_per_handle) go_to(offset());
  check(TIFFReadDirectory(handle()) != 0);
  return true;
}

void TiffPages::go_to(std::uint64_t page_offset) {
  if (++pages_visited_ >= pages_per_handle) {
    pages_visited_ = 0;
    open();
  }
  if (page_offset != offset()) check(TIFFSetSubDirectory(handle(), page_offset) != 0);
}

TiffPageFormat TiffPages::format() const {
  TiffPageFormat found;
  found.height = field(TIFFTAG_IMAGELENGTH, found.height);
  found.width = field(TIFFTAG_IMAGEWIDTH, found.width);
  found.samples = field(TIFFTAG_SAMPLESPERPIXEL, found.samples);
  found.bits = field(TIFFTAG_BITSPERSAMPLE, found.bits);
  found.sample_format = field(TIFFTAG_SAMPLEFORMAT, found.sample_format);
  if (found.samples > 1) found.planar = field(TIFFTAG_PLANARCONFIG, found.planar);
  found.photometric = field(TIFFTAG_PHOTOMETRIC, found.photometric);
  return found;
}

void TiffPages::require_whole() const {
  const std::uint32_t blocks = TIFFIsTiled(handle()) != 0 ? TIFFNumberOfTiles(handle()) : TIFFNumberOfStrips(handle());
  for (std::uint32_t block = 0; block < blocks; ++block) {
    const std::uint64_t start = TIFFGetStrileOffset(handle(), block);
    if (start > file_.size() || TIFFGetStrileByteCount(handle(), block) > file_.size() - start)
      refuse_truncated(file_.name());
  }
}

void TiffPages::unpack(std::uint16_t plane, std::byte* samples, std::size_t pixel_bytes) {
  TIFF* tiff = handle();
  const TiffPageFormat page = format();
  // A block is a tile or a strip.
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const std::uint32_t width = is_tiled ? field(TIFFTAG_TILEWIDTH, 0U) : page.width;
  const std::uint32_t height =
      is_tiled ? field(TIFFTAG_TILELENGTH, 0U) : std::min(page.height, field(TIFFTAG_ROWSPERSTRIP, page.height));
  const std::size_t channels = page.planar == PLANARCONFIG_CONTIG ? page.samples : 1;
  const std::size_t row_bytes = (channels * width * page.bits + 7) / 8;
  check(width > 0 && height > 0);
  require_small_piece(file_.name(), "a tile", static_cast<double>(row_bytes) * height);
  if (row_bytes * height > most_block_bytes_) allow_more_memory(most_block_bytes_ = row_bytes * height);
  std::vector<std::byte> block(row_bytes * height);
  for (std::uint32_t top = 0; top < page.height; top += height) {
    const std::size_t rows = std::min(height, page.height - top);
    for (std::uint32_t left = 0; left < page.width; left += width) {
      const tmsize_t bytes =
          is_tiled
              ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), block.data(), std::ssize(block))
              : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block.data(), std::ssize(block));
      check(bytes >= static_cast<tmsize_t>(rows * row_bytes));
      for (std::size_t row = 0; row < rows; ++row) {
        unpack_row(page, &block[row * row_bytes], std::min(width, page.width - left), channels,
                   samples + ((top + row) * page.width + left) * pixel_bytes, pixel_bytes);
      }
    }
  }
}

}  // namespace tau0
