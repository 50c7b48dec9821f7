// Reads the geometry of one entry of a configuration's `sensors`.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

/// Its keys have been checked. Every subaperture that it returns lies on the detector.
Sensor read_sensor(const JsonNode& node, double loop_rate_hz);

/// The valid cells of a mask or an index map that is this wide, in its order.
std::vector<Point> read_valid_points(const JsonNode& node, ArrayFile& file, std::size_t width);

/// The row-major indices of the valid cells of a mask or an index map, in slope order.
std::vector<std::size_t> read_valid_cells(ArrayFile& file);
/// The x and y of these cells of a map, which count row by row.
std::vector<Point> to_points(const std::vector<std::size_t>& cells, std::size_t width);

}  // namespace tau0
