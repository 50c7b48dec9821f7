// How the arrays of other controllers are laid out, as a configuration declares it. docs/importing.md has the keys.
// Each array is brought into tau0's own order as it is read, so nothing beyond this module knows of them.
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
};

struct SlopeConvention {
  bool is_interleaved = false;
  bool is_side_by_side = false;
  std::optional<CellMap> valid;
};

struct MatrixConvention {
  bool is_transposed = false;
  bool is_negated = false;
  SlopeConvention slopes;
};

/// Where the actuators of some mirrors lie in an array.
class ActuatorAxes {
 public:
  void add_mirror(std::size_t actuators, std::optional<CellMap> grid);

  [[nodiscard]] std::size_t count() const noexcept { return on_grids_.size(); }
  [[nodiscard]] ActuatorAxes of_mirror(std::size_t mirror) const;
  /// For a list of the actuators, a list of all cells of the grids, or a lone mirror's map. Nothing for other shapes.
  [[nodiscard]] std::optional<StoredOrder> order_in(const Shape& shape) const;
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
  std::size_t cells_ = 0;
};

struct Conventions {
  MatrixConvention matrix;
  std::vector<SlopeConvention> references;  ///< For each sensor.
  ActuatorAxes actuators;

  /// tau0's own.
  static Conventions plain(const System& system);
  /// From a whole configuration.
  static Conventions read(const JsonNode& root, const System& system);
  /// Whether the matrix and the references are stored as tau0 has them.
  [[nodiscard]] bool is_plain() const;
  /// For an update. An array that comes with any of its convention's keys takes none from the configuration.
  [[nodiscard]] Conventions overridden(const JsonNode& root) const;
};

/// The order of these sensors' slopes in axes of this shape. Nothing if the shape does not fit.
std::optional<StoredOrder> slope_order_in(const Shape& shape, std::span<const Sensor> sensors,
                                          const SlopeConvention& convention);
/// What to tell a user then, or nothing. `prefix` is that of the convention's keys.
std::string slope_hint_for(const Shape& shape, std::size_t slopes, const SlopeConvention& convention,
                           const std::string& prefix);

/// From x, y, x, y… to all x and then all y.
void deinterleave(std::span<std::size_t> order);
/// Puts the cells in the left half of a map first. Returns whether those in the right half match them.
bool split_halves(StoredOrder& order, std::size_t map_width);

/// Throws InputError unless the stored values that `order` leaves out are 0. They begin at `first` in the file.
void require_zero_off_grid(const ArrayFile& file, std::span<const float> stored, const StoredOrder& order,
                           std::size_t first);

std::vector<float> read_reference(const JsonNode& node, const Sensor& sensor, const SlopeConvention& convention);
/// A value for each actuator, from a file or one number.
std::vector<float> read_mirror_shape(const JsonNode& node, const ActuatorAxes& axes);
/// Rows of them, from a file.
std::vector<float> read_mirror_shapes(const JsonNode& node, const ActuatorAxes& axes);

}  // namespace tau0
