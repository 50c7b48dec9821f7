// The pages of a TIFF file, through libtiff: what each holds, and its samples. All failures are InputErrors.
#pragma once

#include <tiffio.h>

#include "rtc/formats/arrays/decoder/decoders.hpp"

namespace tau0 {

struct TiffPageFormat {
  std::uint32_t height = 0;
  std::uint32_t width = 0;
  std::uint16_t samples = 1;  ///< In a pixel.
  std::uint16_t bits = 1;     ///< In a sample.
  std::uint16_t sample_format = SAMPLEFORMAT_UINT;
  std::uint16_t planar = PLANARCONFIG_CONTIG;
  std::uint16_t photometric = PHOTOMETRIC_MINISBLACK;

  bool operator==(const TiffPageFormat&) const = default;
  /// Of a sample, once it is unpacked.
  [[nodiscard]] std::size_t item_bytes() const { return (bits + 7U) / 8; }
};

/// It is at one page at a time, and at first at the first.
class TiffPages {
 public:
  explicit TiffPages(InputFile file);
  TiffPages(const TiffPages&) = delete;
  TiffPages& operator=(const TiffPages&) = delete;

  [[nodiscard]] const InputFile& file() const noexcept { return file_; }
  [[nodiscard]] TIFF* handle() const noexcept { return tiff_.get(); }
  /// False after the last.
  bool next();
  [[nodiscard]] std::uint64_t offset() const { return TIFFCurrentDirOffset(handle()); }
  void go_to(std::uint64_t page_offset);

  template <class T>
  [[nodiscard]] T field(std::uint32_t tag, T by_default) const {
    TIFFGetField(handle(), tag, &by_default);
    return by_default;
  }
  [[nodiscard]] TiffPageFormat format() const;
  /// Refuses a page whose strips or tiles end past the file.
  void require_whole() const;
  /// Unpacks one plane, or the whole page if it has no separate ones. Pixels are `pixel_bytes` apart.
  void unpack(std::uint16_t plane, std::byte* samples, std::size_t pixel_bytes);

 private:
  void open();
  void check(bool has_worked) const;

  InputFile file_;
  std::size_t position_ = 0;
  bool has_run_out_ = false;  ///< libtiff takes a file that ends within a page's tags for one without more pages.
  std::size_t pages_visited_ = 0;
  std::size_t most_block_bytes_ = 0;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace tau0
