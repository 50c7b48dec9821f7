// How the arrays of other controllers are laid out, as a configuration declares it. docs/importing.md has the keys.
// Each array is brought into tau0's own order as it is read, so nothing beyond this module knows of them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/config/mirror_maps.hpp"

namespace tau0 {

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

/// The order of these sensors' slopes in those axes of a file. Nothing if their shape does not fit.
std::optional<StoredOrder> slope_order_in(const ArrayFile& file, const Shape& shape, std::span<const Sensor> sensors,
                                          const SlopeConvention& convention);
/// What to tell a user then, or nothing. `prefix` is that of the convention's keys.
std::string slope_hint_for(const Shape& shape, std::size_t slopes, const SlopeConvention& convention,
                           const std::string& prefix);

/// Throws InputError if either the slopes in those axes of a file or their mask is a map, and the other is a flattened
/// one from MATLAB. The slopes that a mask leaves out may hold anything, so they cannot settle the order.
void require_known_flattening(const ArrayFile& file, const Shape& shape, const CellMap& valid);

/// From x, y, x, y… to all x and then all y.
void deinterleave(std::span<std::size_t> order);
/// Puts the cells in the left half of a map first. Returns whether those in the right half match them.
bool split_halves(StoredOrder& order, std::size_t map_width);

std::vector<float> read_reference(const JsonNode& node, const Sensor& sensor, const SlopeConvention& convention);

}  // namespace tau0
