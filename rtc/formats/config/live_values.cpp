// Reads the keys that can be set while the loop runs.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {
namespace {

std::optional<JsonNode> find_live_key(const JsonNode& root, const LiveKey& key) {
  const std::string_view list = key.row->list();
  return (list.empty() ? root : root.at(list).items().at(key.entry)).find_path(key.row->name);
}

float toward_zero(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, 0.0F) : nearest;
}

/// A key whose row says all that there is to know of it.
void read_by_row(const JsonNode& node, const LiveKey& key, const System& system, const ActuatorAxes& axes,
                 Parameters& set) {
  const KeyRow& row = *key.row;
  const auto array = [&] {
    if (row.is_nullable && node.is_null()) return std::vector<float>();
    const WantedShape wanted{key.shape(system, 0), std::string(row.shape)};
    return row.type == ValueType::array_or_number ? read_array_or_number(node, wanted) : read_array(node, wanted);
  };
  switch (row.storage) {
    case Storage::scalar:
      if (node.is_null()) return row.set(set, key.entry, row.default_number.value_or(0));
      row.set(set, key.entry, row.type == ValueType::flag ? static_cast<double>(node.flag()) : node.number());
      break;
    case Storage::array: row.values.write(set, key.entry) = array(); break;
    case Storage::shared_array:
      row.shared.write(set, key.entry) =
          row.is_nullable && node.is_null() ? nullptr : std::make_shared<const std::vector<float>>(array());
      break;
    case Storage::actuator_array: {
      float* own = &row.values.write(set, key.entry)[system.first_actuator(key.entry)];
      if (row.is_number()) {  // A bound, which rounding must not widen.
        std::fill_n(own, system.mirrors[key.entry].actuators, node.is_null() ? 0 : toward_zero(node.number()));
      } else {
        std::ranges::copy(read_mirror_shape(node, axes.of_mirror(key.entry)), own);
      }
      break;
    }
    case Storage::matrix:
    case Storage::none: break;
  }
}

/// A new sequence starts from the defaults of its other keys.
void read_sequence(const JsonNode& root, const ActuatorAxes& axes, Disturbance& disturbance) {
  if (const auto node = root.find_path("disturbance.sequence"))
    disturbance = {node->is_null() ? nullptr
                                   : std::make_shared<const std::vector<float>>(read_mirror_shapes(*node, axes))};
  if (const auto repeat = root.find_path("disturbance.repeat"); repeat && disturbance.sequence)
    static_cast<void>(
        repeat->whole(1, INT32_MAX / static_cast<std::int64_t>(disturbance.sequence->size() / axes.count())));
}

/// Returns the keys that move each mirror's base, if the document has any.
std::vector<std::optional<JsonNode>> read_added_offsets(const JsonNode& root, const System& system,
                                                        const ActuatorAxes& axes, Parameters& set) {
  std::optional<JsonNode> modal = root.find_path("controller.ncpa");
  if (!modal && has_ncpa(set)) modal = root.find_path("reconstructor.modes");
  std::vector<std::optional<JsonNode>> causes(system.mirrors.size(), modal);
  for (std::size_t c = 0; c < system.offsets.size(); ++c) {
    const auto shape = root.at("offsets").items().at(c).find("shape");
    if (!shape) continue;
    set.offsets.at(c) = read_mirror_shape(*shape, axes.of_mirror(system.offsets[c].mirror));
    causes[system.offsets[c].mirror] = shape;
  }
  set.added_offset = sum_offsets(system, set);
  return causes;
}

void clear_derived(const JsonNode& root, Parameters& set) {
  const auto has = [&](const char* key) { return root.find_path(key).has_value(); };
  const bool has_matrices = has("reconstructor.matrix") || has("controller.pseudo_open_loop.interaction");
  if (has_matrices) set.pseudo_open_loop.product = nullptr;
  if (!has_matrices && !has("reconstructor.modes") && !has("controller.ncpa") && !has("controller.optical_gain"))
    return;
  for (SensorCalibration& sensor : set.sensors) sensor.ncpa_slopes.clear();
}

}  // namespace

void read_live_values(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& set) {
  set.laws.resize(system.mirrors.size());
  read_sequence(root, conventions.actuators, set.disturbance);
  for (const LiveKey& key : live_keys(system)) {
    const std::optional<JsonNode> node = find_live_key(root, key);
    if (!node) continue;
    if (key.row->needs_modes && system.modes == 0) {
      node->fail("it is for modal control, but this loop is zonal",
                 "start it from a configuration with reconstructor.modes, as tau0 calibrate writes with --basis");
    }
    if (key.row->type == ValueType::per_mode)
      key.row->values.write(set, 0) = read_per_mode(*node, *key.row, system.modes);
    if (key.row->has_own_reader) continue;
    if (!key.row->needed.empty() && key.sibling(key.row->needed).stored(set).empty())
      node->fail(fmt::format("there is no {} that it could apply to", key.sibling(key.row->needed).text()));
    check_value(*node, *key.row);
    read_by_row(*node, key, system, conventions.actuators, set);
  }
  const SharedArray old_basis = set.modal.basis;
  if (const auto basis = root.find_path("reconstructor.modes"))
    read_basis(*basis, system, conventions.actuators, set.modal);
  // It was learnt in the old modes.
  if (old_basis && old_basis != set.modal.basis && !root.find_path("controller.predictor.weights")) set.predictor = {};
  read_predictor(root, system, set.predictor);
  clear_derived(root, set);
  const auto added_offsets = read_added_offsets(root, system, conventions.actuators, set);

  const auto sensors = root.at("sensors").items();
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    if (const auto reference = sensors[s].find("reference"))
      set.sensors[s].reference = read_reference(*reference, system.sensors[s], conventions.references[s]);
    read_centroider_values(sensors[s], system.sensors[s], set.sensors[s]);
  }
  const auto mirrors = root.at("mirrors").items();
  for (std::size_t m = 0; m < mirrors.size(); ++m)
    read_limits(mirrors[m], system, m, conventions.actuators.of_mirror(m), added_offsets[m], set);
  read_filters(root, system, set);
  read_prepared_matrices(root, system, conventions, set);
  check_shared_modes(system, set);
  check_replacement(system, set);
}

}  // namespace tau0
