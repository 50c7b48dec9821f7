// Reads arrays that have a value for each actuator: as a list, or as a map of the mirror's grid with unused cells.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

class JsonNode;

/// For each of tau0's slopes or actuators, where it is stored.
using StoredOrder = std::vector<std::size_t>;

/// A mask or an index map.
struct CellMap {
  std::string name;
  Shape shape;
  StoredOrder cells;
  bool is_matlab = false;
};

/// Where the actuators of some mirrors lie in an array.
class ActuatorAxes {
 public:
  ActuatorAxes() = default;
  /// By their `sites` and `grid_size`.
  explicit ActuatorAxes(std::span<const Mirror> mirrors);

  void add_mirror(std::size_t actuators, std::optional<CellMap> grid);

  [[nodiscard]] std::size_t count() const noexcept { return on_grids_.size(); }
  [[nodiscard]] ActuatorAxes of_mirror(std::size_t mirror) const;
  /// For a list of the actuators, a list of all cells of the grids, or a lone mirror's map. Nothing for other shapes.
  [[nodiscard]] std::optional<StoredOrder> order_in(const Shape& shape) const;
  /// That order for some axes of a file; and if they are flattened maps in a MATLAB file, the one by columns too.
  [[nodiscard]] std::vector<StoredOrder> orders_in(const ArrayFile& file, const Shape& shape) const;
  /// For a lone mirror: gives it its `sites` and `grid_size`.
  void place(Mirror& mirror) const;
  /// For a lone mirror: as `MirrorLaw` has them.
  [[nodiscard]] std::vector<float> neighbours() const;
  /// What to tell a user whose array has this shape instead. It may be empty.
  [[nodiscard]] std::string hint_for(const Shape& shape) const;

 private:
  std::vector<std::size_t> actuators_;
  std::vector<std::optional<CellMap>> grids_;
  StoredOrder on_grids_;
  StoredOrder by_columns_;  ///< Likewise, with each grid flattened by columns.
  std::size_t cells_ = 0;
};

/// Throws InputError unless the stored values that `order` leaves out are 0 or NaN. They begin at `first` in the file.
void require_empty_off_grid(const ArrayFile& file, std::span<const float> stored, const StoredOrder& order,
                            std::size_t first);

/// For a file whose unused cells bear out both of its `orders_in`.
[[noreturn]] void refuse_flattened_mirror(const ArrayFile& file);

/// A value for each actuator, from a file or one number.
std::vector<float> read_mirror_shape(const JsonNode& node, const ActuatorAxes& axes);
/// Rows of them, from a file.
std::vector<float> read_mirror_shapes(const JsonNode& node, const ActuatorAxes& axes);

/// Of a file that is actuators × modes, or a cube with a map for each mode. Throws InputError for any other.
std::size_t count_modes(const ArrayFile& file, const ActuatorAxes& axes);
/// A row for each of them.
std::vector<float> read_mode_shapes(ArrayFile& file, const ActuatorAxes& axes);

}  // namespace tau0
