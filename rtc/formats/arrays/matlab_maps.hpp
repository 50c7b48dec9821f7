// MATLAB flattens a map by columns, and numpy by rows. Both write MATLAB files, so there the order is not known.
#pragma once

#include "rtc/formats/arrays/array_file.hpp"

namespace tau0 {

bool is_matlab(const ArrayFile& file);

/// Throws InputError. `map` says which map it is, as in "the mirror's map".
[[noreturn]] void refuse_flattened(const std::string& name, const Shape& shape, const std::string& map,
                                   const std::string& cure);

}  // namespace tau0
