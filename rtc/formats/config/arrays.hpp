// The arrays that a configuration names: opened, and checked for shape and finiteness.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/config/json_node.hpp"

namespace tau0 {

/// A shape, and what its axes mean.
struct WantedShape {
  Shape shape;
  std::string meaning;
};

/// Axes of length 1 do not count.
bool has_shape(const ArrayFile& file, const Shape& shape);
[[noreturn]] void refuse_shape(const ArrayFile& file, const WantedShape& wanted, const std::string& hint = {});
/// Fills `values` with the whole array.
void read_finite(ArrayFile& file, std::span<float> values, std::size_t first = 0);
/// Fills `values` from these cells of `stored`, which begins at `first` in the file. The other cells may hold anything.
void pick_finite(const ArrayFile& file, std::span<const float> stored, std::size_t first,
                 std::span<const std::size_t> cells, std::span<float> values);

/// An array of "height × width" may have its rows one after the other.
std::unique_ptr<ArrayFile> open_array(const JsonNode& node, const WantedShape& wanted);
std::vector<float> read_finite(const JsonNode& node, ArrayFile& file);

/// For one that may be too large for the memory.
std::vector<float> read_array(const JsonNode& node, const WantedShape& wanted);
/// For a key that takes a file or one number.
std::vector<float> read_array_or_number(const JsonNode& node, const WantedShape& wanted);

}  // namespace tau0
