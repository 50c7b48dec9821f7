// CFITSIO crashes or loops for ever on some damaged tiles, and a running controller reads uploads. So each tile is
// first checked against its heap, and against its method's own framing.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/arrays/fits_handle.hpp"

namespace tau0 {

struct TileTable {
  fitsfile* file;  ///< At the table.
  std::string_view heap;
  std::string method;  ///< ZCMPTYPE.
  Shape image;
  Shape tile;
  std::size_t rice_block_values = 0;
  std::size_t rice_value_bytes = 0;
};

/// Counted from 1.
std::optional<std::size_t> first_damaged_tile(const TileTable& table);

}  // namespace tau0
