// Finds the unit of a FITS file that holds the wanted image.
#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_header.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_units = 10'000;

/// Where the next unit starts, if there is one. Whatever else follows the data is ignored, as the standard allows.
std::optional<std::size_t> unit_after(const InputFile& file, const FitsHeader& header) {
  const std::size_t bytes = header.data_bytes();
  const std::size_t padded = round_up(bytes, fits_block_bytes);
  for (const std::size_t offset : {header.data_offset() + padded, header.data_offset() + bytes}) {
    if (starts_fits_unit(file.bytes_at(offset, fits_card_bytes))) return offset;
  }
  return std::nullopt;
}

FitsHeader find_unit(const InputFile& file, const std::string& extension) {
  const std::string wanted = lower_case(trimmed(extension));
  std::vector<NamedArray> images;
  std::vector<std::size_t> matches;
  std::optional<std::size_t> offset = 0;
  for (std::size_t unit = 0; offset; ++unit) {
    if (unit == max_units)
      throw InputError(fmt::format("{} has over {} extensions, the most for a file", file.name(), max_units - 1));
    FitsHeader header(file, *offset);
    // A number needs no look at the units that follow, which may be damaged.
    if (wanted == std::to_string(unit) || (unit == 0 && wanted == "primary")) return header;
    const std::string label = header.cards().contains("EXTNAME") ? header.cards().at("EXTNAME").value : "";
    const Shape shape = header.image_shape();
    if (!shape.empty())
      images.push_back({std::to_string(unit), (label.empty() ? "" : excerpt(label) + ", ") + describe(shape)});
    if (wanted.empty() ? !shape.empty() : wanted == lower_case(label)) matches.push_back(*offset);
    offset = unit_after(file, header);
  }
  if (matches.size() == 1) return {file, matches[0]};
  if (images.empty())
    throw InputError(file.name() + " holds no image: it is truncated, or has only headers and tables");
  refuse_choice(file.name(), matches.empty() ? "has no such extension" : "is ambiguous", "images", images);
}

}  // namespace

std::unique_ptr<ArrayFile> open_fits(InputFile file, const std::string& extension) {
  const FitsHeader header = find_unit(file, extension);
  const Shape shape = header.image_shape();
  if (shape.empty()) throw InputError(file.name() + " has no image in that extension");
  if (header.is_tiled()) return open_tiles(file, header);
  return open_raw(std::move(file), header.data_offset(), header.image_encoding(), shape, false);
}

}  // namespace tau0
