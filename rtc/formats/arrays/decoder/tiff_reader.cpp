// A TIFF stack: the pages of one size and type, in the shape that ImageJ or tifffile noted for them.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/picture_stack.hpp"
#include "rtc/formats/arrays/decoder/tiff_pages.hpp"

namespace tau0 {
namespace {

struct TiffSeries {
  TiffPageFormat format;
  std::string description;  ///< The first page's.
  std::vector<std::uint64_t> offsets;

  [[nodiscard]] bool is_from_imagej() const { return description.starts_with("ImageJ="); }
};

/// Thumbnails and masks are left out.
std::vector<TiffSeries> series_in(TiffPages& pages) {
  const std::string& name = pages.file().name();
  std::vector<TiffSeries> all;
  std::uint64_t earlier_offset = 0;  // Brent's way to find a cycle.
  std::size_t count = 0;
  for (bool has_page = true; has_page; has_page = pages.next()) {
    if (pages.offset() == earlier_offset) refuse_damaged(name, "its pages form a loop");
    if (std::has_single_bit(++count)) earlier_offset = pages.offset();
    if ((pages.field(TIFFTAG_SUBFILETYPE, 0U) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0) continue;
    pages.require_whole();
    auto series = std::ranges::find(all, pages.format(), &TiffSeries::format);
    if (series == all.end()) {
      if (all.size() == max_named_arrays) refuse_damaged(name, "hardly any two of its pages are alike");
      series = all.insert(series, TiffSeries{pages.format(), pages.field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "")});
    }
    series->offsets.push_back(pages.offset());
  }
  return all;
}

/// From lines such as "images=20".
Shape imagej_shape(const TiffSeries& series) {
  const auto length = [&](const std::string& key) -> std::size_t {
    const std::size_t at = series.description.find("\n" + key + "=");
    return at == std::string::npos ? 1 : std::strtoull(&series.description[at + key.size() + 2], nullptr, 10);
  };
  Shape shape = squeezed({length("frames"), length("slices"), length("channels")});
  if (size_of(shape) != length("images")) shape = squeezed({length("images")});
  shape.insert(shape.end(), {series.format.height, series.format.width});
  return shape;
}

/// From JSON such as {"shape": [20, 60, 60]}. Empty if there is none.
Shape tifffile_shape(const TiffSeries& series) {
  const auto notes = nlohmann::json::parse(series.description, nullptr, false);
  if (!notes.contains("shape") || !notes["shape"].is_array() ||
      !std::ranges::all_of(notes["shape"], &nlohmann::json::is_number_unsigned))
    return {};
  auto shape = notes["shape"].get<Shape>();
  const TiffPageFormat& format = series.format;
  if (format.samples > 1 && format.planar == PLANARCONFIG_CONTIG && !shape.empty()) shape.pop_back();
  return shape;
}

Encoding tiff_encoding(const std::string& name, const TiffPageFormat& format) {
  const bool is_unsigned = format.sample_format == SAMPLEFORMAT_UINT || format.sample_format == SAMPLEFORMAT_VOID;
  char kind = is_unsigned ? 'u' : '?';
  if (format.sample_format == SAMPLEFORMAT_INT) kind = 'i';
  if (format.sample_format == SAMPLEFORMAT_IEEEFP) kind = 'f';
  Encoding encoding{fmt::format("{}{}", kind, format.item_bytes())};
  if (encoding.item_bytes() > 0 && format.bits <= 64 && (format.bits % 8 == 0 || (is_unsigned && format.bits < 16)))
    return encoding;
  throw InputError(fmt::format("{} has samples of {} bits in TIFF's format {}, but needs integers or real floats", name,
                               format.bits, format.sample_format),
                   "save it with 8, 16, 32 or 64 bits");
}

void require_grey_or_rgb(const std::string& name, const TiffPageFormat& format) {
  const bool is_grey = format.photometric <= PHOTOMETRIC_MINISBLACK && format.samples <= 2;
  const bool is_rgb = format.photometric == PHOTOMETRIC_RGB && (format.samples == 3 || format.samples == 4);
  if (is_grey || is_rgb || format.samples == 1) return;
  throw InputError(
      fmt::format("{} is in colour: it has {} channels, but a pixel needs one value", name, format.samples),
      "save the camera's own values as grey, with a page for each frame");
}

class TiffReader final : public PictureStack {
 public:
  /// `planes` of each page count as pictures.
  TiffReader(std::unique_ptr<TiffPages> pages, TiffSeries series, std::size_t planes, Shape lengths)
      : PictureStack(pages->file().name(), pages->file().path()),
        pages_(std::move(pages)),
        series_(std::move(series)),
        planes_(planes) {
    const TiffPageFormat& format = series_.format;
    if (planes == 1) require_grey_or_rgb(name(), format);
    set_layout({format.height, format.width, format.samples / planes, tiff_encoding(name(), format)},
               std::move(lengths));
  }

 private:
  void unpack(std::size_t picture, std::span<std::byte> samples) override {
    const TiffPageFormat& format = series_.format;
    pages_->go_to(series_.offsets[picture / planes_]);
    if (pages_->format() != format) throw InputError(name() + " changed while it was read");
    const std::size_t item = format.item_bytes();
    for (std::size_t channel = 0; channel < (format.planar == PLANARCONFIG_CONTIG ? 1 : layout().channels); ++channel) {
      pages_->unpack(static_cast<std::uint16_t>(picture % planes_ + channel), &samples[channel * item],
                     layout().channels * item);
    }
    // ImageJ's palette, like any of more than 8 bits, only says how to show the values.
    if (format.photometric == PHOTOMETRIC_PALETTE && format.bits <= 8 && !series_.is_from_imagej()) look_up(samples);
  }

  void look_up(std::span<std::byte> samples) const {
    std::uint16_t* red = nullptr;
    std::uint16_t* green = nullptr;
    std::uint16_t* blue = nullptr;
    if (TIFFGetField(pages_->handle(), TIFFTAG_COLORMAP, &red, &green, &blue) == 0) return;
    // The standard has 16 bits for a colour, but some writers use 8.
    const int shift = *std::max_element(red, red + (1 << series_.format.bits)) > 255 ? 8 : 0;
    for (std::size_t pixel = 0; pixel < samples.size(); ++pixel) {
      const auto index = std::to_integer<std::size_t>(samples[pixel]);
      if (red[index] != green[index] || red[index] != blue[index]) refuse_colour(pixel);
      samples[pixel] = static_cast<std::byte>(red[index] >> shift);
    }
  }

  std::unique_ptr<TiffPages> pages_;
  TiffSeries series_;
  std::size_t planes_;
};

/// ImageJ past 4 GB, and tifffile on request, write tags for the first page alone. The other pages follow its data.
std::unique_ptr<ArrayFile> open_contiguous(TiffPages& pages, const TiffSeries& series, const Shape& shape) {
  const InputFile& file = pages.file();
  const TiffPageFormat& format = series.format;
  pages.go_to(series.offsets[0]);
  if (series.offsets.size() > 1 || format.samples > 1 || format.bits % 8 != 0 || TIFFIsTiled(pages.handle()) != 0 ||
      pages.field<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) != COMPRESSION_NONE) {
    throw InputError(fmt::format("{} is incomplete: its description says {}, but it has {} page(s)", file.name(),
                                 describe(shape), series.offsets.size()),
                     "copy the file again, or save it without that description");
  }
  Encoding encoding = tiff_encoding(file.name(), format);
  encoding.is_big_endian = TIFFIsBigEndian(pages.handle()) != 0;
  return open_raw({file.name(), file.path()}, TIFFGetStrileOffset(pages.handle(), 0), encoding, shape, false);
}

}  // namespace

std::unique_ptr<ArrayFile> open_tiff(InputFile file, const std::string& series) {
  auto pages = std::make_unique<TiffPages>(std::move(file));
  std::vector<TiffSeries> all = series_in(*pages);
  std::vector<NamedArray> arrays;
  arrays.reserve(all.size());
  for (const TiffSeries& one : all) {
    arrays.push_back(
        {std::to_string(arrays.size()), fmt::format("{} page(s) of {} × {} in {} bits", one.offsets.size(),
                                                    one.format.height, one.format.width, one.format.bits)});
  }
  TiffSeries& picked = all[pick_array(pages->file().name(), arrays, series)];
  const TiffPageFormat& format = picked.format;
  const Shape noted = picked.is_from_imagej() ? imagej_shape(picked) : tifffile_shape(picked);
  // Unless it is told otherwise, tifffile writes three or four frames as the planes of one page in colour.
  const bool are_planes_pictures = format.planar == PLANARCONFIG_SEPARATE && !picked.is_from_imagej() && !noted.empty();
  const std::size_t planes = are_planes_pictures ? format.samples : 1;
  Shape shape{picked.offsets.size() * planes, format.height, format.width};
  if (size_of(noted) > size_of(shape)) return open_contiguous(*pages, picked, noted);
  if (shape[0] == 1) shape.erase(shape.begin());
  if (!noted.empty() && size_of(noted) == size_of(shape)) shape = noted;
  return std::make_unique<TiffReader>(std::move(pages), std::move(picked), planes, shape);
}

}  // namespace tau0
